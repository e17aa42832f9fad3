import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabular
from dqn.common.errors import UserError
from tabular import Dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*has no end")

GAMMA = 0.9
COLUMNS = ("episode", "state", "action", "reward", "next_state", "terminated", "action_prob")

_steps = st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(-5, 5))
episodes = st.lists(st.lists(_steps, min_size=1, max_size=6), min_size=1, max_size=6)


def dataset(*rows):
    return Dataset.from_arrays(**dict(zip(COLUMNS, zip(*rows, strict=True), strict=False)))


def rows_of(episodes):
    """Every episode ends in state 4."""
    return [
        (number, state, action, reward, after, after == 4)
        for number, steps in enumerate(episodes)
        for (state, action, reward), (after, *_) in zip(steps, [*steps[1:], (4,)], strict=True)
    ]


def counted_model(rows):
    counts, rewards = np.zeros((5, 3, 5)), np.zeros((5, 3))
    for _, state, action, reward, after, _ in rows:
        counts[state, action, after] += 1
        rewards[state, action] += reward
    return counts, rewards


@settings(max_examples=40)
@given(episodes)
def test_batch_mc_is_the_least_squares_fit_to_the_returns(episodes):
    states = [state for steps in episodes for state, _, _ in steps]
    returns = [
        sum(GAMMA**k * reward for k, (_, _, reward) in enumerate(steps[t:]))
        for steps in episodes
        for t in range(len(steps))
    ]
    fit = np.linalg.lstsq(np.eye(5)[states], returns)[0]
    V = tabular.solve(
        dataset=dataset(*rows_of(episodes)), method="mc", visits="every", gamma=GAMMA
    ).V
    np.testing.assert_allclose(V, fit, atol=1e-9)


@settings(max_examples=40)
@given(episodes, st.sampled_from([GAMMA, 1]))
def test_batch_td_is_dynamic_programming_on_the_likeliest_mdp(episodes, gamma):
    counts, rewards = counted_model(rows_of(episodes))
    visits = np.maximum(counts.sum(axis=(1, 2)), 1)
    P = counts.sum(axis=1) / visits[:, None]
    expected = np.linalg.solve(np.eye(5) - gamma * P, rewards.sum(axis=1) / visits)
    for method in ("td", "policy_evaluation"):
        V = tabular.solve(dataset=dataset(*rows_of(episodes)), method=method, gamma=gamma).V
        np.testing.assert_allclose(V, expected, atol=1e-8)


@settings(max_examples=30)
@given(episodes)
def test_offline_q_learning_is_value_iteration_on_the_likeliest_mdp(episodes):
    counts, rewards = counted_model(rows_of(episodes))
    tries, V = counts.sum(axis=2), np.zeros(5)
    for _ in range(300):
        Q = np.where(tries > 0, (rewards + GAMMA * counts @ V) / np.maximum(tries, 1), -np.inf)
        V = np.where(tries.any(axis=1), Q.max(axis=1), 0)
    for method in ("q_learning", "value_iteration", "policy_iteration"):
        learned = tabular.solve(dataset=dataset(*rows_of(episodes)), method=method, gamma=GAMMA).Q
        np.testing.assert_allclose(learned, Q[:, : learned.shape[1]], atol=1e-8)


@settings(max_examples=20)
@given(episodes)
def test_batch_n_step_td_is_batch_mc_once_n_covers_the_episodes(episodes):
    shared = {"dataset": dataset(*rows_of(episodes)), "gamma": GAMMA, "estimate": "Q"}
    td = tabular.solve(method="td", n_step=6, **shared)
    np.testing.assert_allclose(
        td.Q, tabular.solve(method="mc", visits="every", **shared).Q, atol=1e-9
    )


@pytest.mark.parametrize("method", ["q_learning", "value_iteration", "off_policy_mc_control"])
def test_an_action_that_the_data_lacks_is_never_chosen(method):
    data = dataset((0, 0, 0, -1, 1, False, 0.5), (0, 1, 1, -2, 2, True, 0.5))
    tables = tabular.solve(dataset=data, method=method, gamma=1)
    assert tables.Q[:2].tolist() == [[-3, -np.inf], [-np.inf, -2]]
    assert tables.policy.tolist() == [[1, 0], [0, 1], [0, 0]]


def test_a_truncated_episode_is_completed_with_the_estimate_of_its_last_state():
    data = dataset(
        (0, "A", 0, 1, "B", False), (1, "A", 0, 1, "B", False), (1, "B", 0, 4, "B", True)
    )
    for method in ("mc", "td"):
        assert tabular.solve(dataset=data, method=method, gamma=1).V.tolist() == [5, 4]
    # The state pays 1 and goes on half of the time. Each episode is cut after a step.
    halves = dataset((0, 0, 0, 1, 0, False, 1), (1, 0, 0, 1, 0, True, 1))
    for method in ("mc", "off_policy_mc_control"):
        for fate, value in (("bootstrap", 2), ("discard", 1)):
            tables = tabular.solve(dataset=halves, method=method, gamma=1, truncated_episodes=fate)
            assert pytest.approx([value]) == tables.V
    with pytest.raises(UserError, match="do not settle"):
        tabular.solve(dataset=dataset((0, 0, 0, 1, 0, False)), method="mc", gamma=1)


def test_a_continuing_task_needs_a_discount():
    loop = dataset((0, "A", 0, 1, "A", False))
    assert pytest.approx([10]) == tabular.solve(dataset=loop, method="td", gamma=0.9).V
    with pytest.raises(UserError, match="never ends from state A"):
        tabular.solve(dataset=loop, method="td", gamma=1)


def test_off_policy_evaluation_from_logged_probabilities():
    data = dataset(
        (0, 0, 0, 1, 0, True, 0.8), (1, 0, 0, 3, 0, True, 0.8), (2, 0, 1, 9, 0, True, 0.2)
    )

    def value(method, **settings):
        return tabular.solve(dataset=data, method=method, policy=[[0.5, 0.5]], **settings).V[0]

    weighted_sum = 0.625 * (1 + 3) + 2.5 * 9
    assert value("mc", importance_sampling="ordinary") == pytest.approx(weighted_sum / 3)
    assert value("mc") == pytest.approx(weighted_sum / (2 * 0.625 + 2.5))
    assert value("mc", behaviour="uniform") == pytest.approx(13 / 3)
    assert value("td") == pytest.approx((2 + 9) / 2)


@pytest.mark.parametrize(
    ("chance", "cause"), [(np.nan, "needs action_prob"), (1.0, "never takes action 0 in state 0")]
)
def test_off_policy_evaluation_that_the_data_cannot_support(chance, cause):
    with pytest.raises(UserError, match=cause):
        tabular.solve(dataset=dataset((0, 0, 1, 1, 0, True, chance)), method="mc", policy="uniform")


def test_a_recorded_run_is_a_dataset():
    settings = {"gamma": 0.9, "steps": 70_000, "record": True, "log_points": 1, "plot": False}
    run = tabular.fit("FrozenLake-v1", "mc", **settings)
    path = run.folder / "seed-0" / "episodes.csv"
    data = tabular.read_csv(path)
    assert len(data.transitions) == 70_000
    assert set(data.transitions["action_prob"]) == {0.25}
    # The run stopped within an episode, and never learned from that one.
    offline = tabular.solve(dataset=path, method="mc", gamma=0.9, truncated_episodes="discard")
    np.testing.assert_allclose(offline.V, run.tables().V)
    result = tabular.fit("FrozenLake-v1", dataset=path, plot=False).results[0]
    assert result["regret"] < 0.05


def test_labels_are_ordered_as_people_count():
    data = dataset((0, "s10", "b", 1, "s2", False), (0, "s2", "a", 2, "s1", True))
    tables = tabular.solve(dataset=data, method="q_learning", gamma=1)
    assert (tables.states.tolist(), tables.actions.tolist()) == (["s1", "s2", "s10"], ["a", "b"])
    assert tables.V.tolist() == [0, 2, 3]


@pytest.mark.parametrize("blank", [np.nan, None])
def test_a_missing_next_state_is_fine_only_after_termination(blank):
    data = dataset((0, 0, 0, 1, 2, False), (0, 2, 0, 4, blank, True))
    assert tabular.solve(dataset=data, method="td", gamma=1).V.tolist() == [1 + 4, 0, 4]
    with pytest.raises(UserError, match=f"index 0: next_state is {blank}"):
        dataset((0, 0, 0, 1, blank, False))


def test_negative_and_huge_integers_are_labels():
    data = dataset((0, 10**12, -1, 1, 5, True))
    assert (data.states.tolist(), data.actions.tolist(), data.n_states) == ([5, 10**12], [-1], 2)


def test_a_dataset_that_does_not_fit_the_environment():
    with pytest.raises(UserError, match="state 16, and the environment integers from 0 to 15"):
        tabular.solve("FrozenLake-v1", "td", dataset=dataset((0, 16, 0, 0, 0, True)))


def test_columns_from_a_dict_or_an_npz_file():
    columns = {name: [value] for name, value in zip(COLUMNS, (0, 0, 0, 7, 1, 1), strict=False)}
    np.savez("data.npz", **columns)
    for source in (columns, "data.npz"):
        assert tabular.fit(dataset=source, method="td").tables().V.tolist() == [7, 0]
