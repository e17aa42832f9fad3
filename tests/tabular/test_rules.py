"""Each rule against the textbook's procedure, written out naively, on the same transitions."""

import numpy as np
import pytest

import tabular
from dqn.common.errors import UserError
from tabular import MDP, Learner

GAMMA, ALPHA = 0.9, 0.3
POLICY = np.array([[0.7, 0.3], [0.2, 0.8], [0.5, 0.5], [0.5, 0.5]])


def small_mdp():
    rng = np.random.default_rng(0)
    P = rng.dirichlet([3, 3, 3, 1], (4, 2))
    return MDP.from_arrays(P, rng.normal(size=(4, 2, 4)), terminal=[3])


def recorded(method, **settings):
    """A learner after 40 episodes, some of them truncated, and those episodes."""
    settings = {"gamma": GAMMA, "time_limit_steps": 8, "step_size": ALPHA} | settings
    learner = Learner(small_mdp(), method, record=True, episodes=40, **settings).run()
    steps = np.concatenate(learner.recorded).view(np.recarray)
    assert steps.truncated.any() and steps.terminated.any()
    return learner, np.split(steps, np.flatnonzero(steps.terminated | steps.truncated)[:-1] + 1)


def discounted(rewards):
    return sum(GAMMA**k * reward for k, reward in enumerate(rewards))


def terminated_only(episodes):
    return [episode for episode in episodes if episode[-1].terminated]


@pytest.mark.parametrize("source", ["model", "env"])
@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize(
    ("method", "settings", "state_value"),
    [
        ("q_learning", {}, lambda Q, s: Q[s].max()),
        ("expected_sarsa", {"epsilon": 0.2}, lambda Q, s: 0.8 * Q[s].max() + 0.2 * Q[s].mean()),
        (
            "td",
            {"policy": POLICY, "estimate": "Q", "expected": True},
            lambda Q, s: POLICY[s] @ Q[s],
        ),
        ("td", {"policy": POLICY}, lambda V, s: V[s, 0]),
    ],
)
def test_n_step_returns(method, settings, state_value, n, source):
    learner, episodes = recorded(method, n_step=n, source=source, **settings)
    columns = 1 if learner.Q is None else 2
    Q = np.zeros((4, columns))
    for episode in episodes:
        for now, step in enumerate(episode, start=1):
            estimate = 0 if step.terminated else state_value(Q, step.next_state)
            due = range(now - 1, now - n - 1, -1) if now == len(episode) else [now - n]
            for t in (t for t in due if t >= 0):
                G = discounted(episode.reward[t:now]) + GAMMA ** (now - t) * estimate
                entry = episode[t].state, episode[t].action % columns
                Q[entry] += ALPHA * (G - Q[entry])
    np.testing.assert_allclose(learner.V[:, None] if learner.Q is None else learner.Q, Q)


@pytest.mark.parametrize("traces", [None, "accumulating", "replacing"])
def test_sarsa_with_and_without_traces(traces):
    settings = {"traces": traces, "trace_decay": 0.6} if traces else {}
    method = "sarsa_lambda" if traces else "sarsa"
    learner = Learner(
        small_mdp(), method, record=True, episodes=40, gamma=GAMMA, step_size=ALPHA, **settings
    ).run()
    steps = np.concatenate(learner.recorded).view(np.recarray)
    Q, z = np.zeros((4, 2)), np.zeros((4, 2))
    for step, after in zip(steps, np.roll(steps, -1), strict=True):
        entry = step.state, step.action
        delta = (
            step.reward + GAMMA * Q[after.state, after.action] * (not step.terminated) - Q[entry]
        )
        z[entry] = 1 if traces == "replacing" else z[entry] + 1
        Q += ALPHA * delta * z
        z *= GAMMA * 0.6 if traces and not step.terminated else 0
    np.testing.assert_allclose(learner.Q, Q, atol=1e-6)


def test_td_lambda_at_0_is_td():
    td, traces = recorded("td")[0], recorded("td_lambda", trace_decay=0)[0]
    np.testing.assert_allclose(td.V, traces.V)


@pytest.mark.parametrize("step_size", [ALPHA, "average"])
def test_n_step_td_is_monte_carlo_once_n_covers_the_episode(step_size):
    td = recorded("td", n_step=8, step_size=step_size)[0]
    mc = recorded("mc", visits="every", step_size=step_size)[0]
    np.testing.assert_allclose(td.V, mc.V)


@pytest.mark.parametrize("visits", ["first", "every"])
def test_mc_control_counts_first_visits_of_the_state_and_action_together(visits):
    learner, episodes = recorded(
        "mc_control", visits=visits, step_size="average", truncated_episodes="discard"
    )
    returns = {}
    for episode in terminated_only(episodes):
        pairs = list(zip(episode.state, episode.action, strict=True))
        for t, pair in enumerate(pairs):
            if visits == "every" or pair not in pairs[:t]:
                returns.setdefault(pair, []).append(discounted(episode.reward[t:]))
    assert len(returns) == 6
    for pair, sample in returns.items():
        assert learner.Q[pair] == pytest.approx(np.mean(sample))


@pytest.mark.parametrize("kind", ["ordinary", "weighted"])
@pytest.mark.parametrize("estimate", ["V", "Q"])
def test_importance_sampling(kind, estimate):
    behaviour = POLICY[:, ::-1]
    learner, episodes = recorded(
        "mc",
        policy=POLICY,
        behaviour=behaviour,
        estimate=estimate,
        importance_sampling=kind,
        visits="every",
        step_size="average",
        truncated_episodes="discard",
    )
    samples = {}
    for episode in terminated_only(episodes):
        ratios = (POLICY / behaviour)[episode.state, episode.action]
        for t, step in enumerate(episode):
            entry, first = (
                ((step.state, step.action), t + 1) if estimate == "Q" else (step.state, t)
            )
            samples.setdefault(entry, []).append(
                (ratios[first:].prod(), discounted(episode.reward[t:]))
            )
    for entry, sample in samples.items():
        rho, G = np.transpose(sample)
        expected = rho @ G / (len(G) if kind == "ordinary" else rho.sum())
        assert getattr(learner, estimate)[entry] == pytest.approx(expected)


def test_a_behaviour_policy_that_does_not_cover_the_target_is_refused():
    always_left = np.zeros(7)
    for method in ("mc", "off_policy_mc_control", "q_learning"):
        with pytest.raises(UserError, match="never takes action 1 in state 1"):
            Learner("RandomWalk-v0", method, behaviour=always_left)
    learner = Learner("RandomWalk-v0", "mc", behaviour=always_left, policy=always_left)
    assert learner.run(episodes=3).tables.visits[1:4].tolist() == [3, 3, 3]


def test_three_step_windows_at_the_end_of_an_episode():
    """Rewards 1, 2 and then the end, at gamma 0.5, where every value starts at 8."""

    def values(terminated):
        outcomes = [(0, 0, 1, 1, 1, False), (1, 0, 1, 2, 2, terminated), (2, 0, 1, 2, 0, False)]
        mdp = MDP.from_outcomes(3, 1, outcomes, start=0)
        settings = {"n_step": 3, "gamma": 0.5, "step_size": 1, "initial_values": 8}
        return Learner(mdp, "td", time_limit_steps=2, **settings).run(episodes=1).V[:2].tolist()

    assert values(terminated=False) == [2 + 0.25 * 8, 2 + 0.5 * 8]
    assert values(terminated=True) == [2, 2]


@pytest.mark.parametrize(
    ("epsilon", "expected"),
    [
        ({"decay_episodes": 1}, [1, 1 / 2, 1 / 3, 1 / 4]),
        ({"decay_visits": 2}, [1, 2 / 3, 2 / 4, 2 / 5]),
        ({"decay_steps": 3, "start": 0.5}, [1 / 2, 3 / 8, 3 / 10, 3 / 12]),
        ({"schedule": "linear", "decay_fraction": 0.5}, [1, 1 / 2, 0, 0]),
        (0.25, [0.25] * 4),
    ],
)
def test_epsilon_schedules(epsilon, expected):
    bandit = MDP.from_outcomes(1, 2, [(0, 0, 1, 0, 1, True), (0, 1, 1, 0, 0, True)], start=0)
    learner = Learner(bandit, epsilon=epsilon, initial_values=[[1, 0]], record=True, steps=4).run()
    steps = np.concatenate(learner.recorded)
    explored = 2 * np.where(steps["action"] == 0, 1 - steps["action_prob"], steps["action_prob"])
    assert explored == pytest.approx(expected)


def test_robbins_monro_step_sizes_go_by_visits():
    pays_1 = MDP.from_outcomes(1, 1, [(0, 0, 1, 0, 1, True)], start=0)
    learner = Learner(pays_1, "td", step_size={"start": 0.5, "decay_visits": 2}).run(3)
    assert 1 - learner.V[0] == pytest.approx((1 - 1 / 2) * (1 - 1 / 3) * (1 - 1 / 4))


def test_tied_actions_are_drawn_alike():
    outcomes = [(0, action, 1, 0, -1.0 * (action == 1), True) for action in range(4)]
    tied = MDP.from_outcomes(1, 4, outcomes, start=0)
    visits = Learner(tied, epsilon=0, initial_values=[[0, -1, 0, 0]]).run(30_000).tables.visits
    assert visits[0] == pytest.approx([10_000, 0, 10_000, 10_000], rel=0.04)


@pytest.mark.parametrize("method", ["sarsa", "mc_control"])
def test_the_policy_is_improved_only_as_often_as_asked(method):
    bandit = MDP.from_outcomes(1, 2, [(0, 0, 1, 0, -1, True), (0, 1, 1, 0, 0, True)], start=0)
    for period, stays in ((None, 1), (5, 5)):
        settings = {"epsilon": 0, "initial_values": [[1, 0]], "improve_every_episodes": period}
        assert Learner(bandit, method, **settings).run(20).tables.visits[0, 0] == stays


def test_values_that_blow_up_stop_the_run():
    loop = MDP.from_arrays([[[1.0]]], [[1.0]])
    rng = np.random.default_rng(0)
    noisy = tabular.StepEnv(lambda s, a, _: (int(rng.integers(3)), rng.normal(), False), 3, 1)
    assert Learner(loop, "td_lambda", gamma=0.9).run(10_000).V[0] == pytest.approx(10)
    with pytest.raises(UserError, match=r"seed 0, step .*diverged"):
        Learner(noisy, "td_lambda", trace_decay=1, step_size=1).run(20_000)


def test_the_step_size_reported_for_double_q_learning_is_that_of_its_two_tables():
    bandit = MDP.from_outcomes(1, 1, [(0, 0, 1.0, 0, 1.0, True)], start=0)
    learner = Learner(bandit, "double_q_learning").run(10_000)
    assert learner.schedules()["step_size"] == pytest.approx(40 / (40 + 10_000 / 2), rel=0.01)
