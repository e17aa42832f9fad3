"""Environments of every kind, and when their model may stand in for them."""

from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env
from scipy import stats

import tabular
from dqn.common.errors import UserError
from tabular import MDP, Learner
from tabular.problems.spaces import Numbering


@pytest.mark.parametrize("rules", [{"sab": True}, {"sab": False, "natural": True}, {"sab": False}])
def test_blackjacks_model_matches_the_real_game(rules):
    """Whole episodes under random play: where they start, how long they are and what they pay."""
    env = gym.make("Blackjack-v1", **rules)

    def tally(source, episodes):
        learner = Learner(env, "mc", source=source, record=True, episodes=episodes).run()
        steps = np.concatenate(learner.recorded)
        total, _, ace = np.unravel_index(steps["state"], (32, 11, 2))
        first = np.roll(steps["terminated"], 1)
        return Counter(zip(total, ace, first, steps["action"], steps["reward"], strict=True))

    real, model = tally("env", 25_000), tally("model", 250_000)
    assert set(real) <= set(model)
    table = [[real[key], model[key]] for key in model if model[key] >= 50]
    assert stats.chi2_contingency(table).pvalue > 0.001


def test_a_natural_beats_a_dealers_21_and_a_drawn_21_does_not():
    game = tabular.model_of("Blackjack-v1")
    Q = tabular.value_iteration(game, 1).Q
    natural, drawn = np.flatnonzero(
        game.observation == np.ravel_multi_index((21, 10, 1), (32, 11, 2))
    )
    assert Q[natural, 0] == pytest.approx(12 / 13)  # a draw only if the dealer has an ace
    assert Q[drawn, 0] < 0.9


def test_sampling_the_model_has_its_probabilities():
    chances = np.array([0.05, 0.0, 0.6, 0.1, 0.25])
    mdp = MDP.from_outcomes(
        5,
        1,
        [(s, 0, p, after, 3, True, 2) for s in range(5) for after, p in enumerate(chances[::-1])],
        start=chances,
    )
    for source in ("model", "env"):
        learner = Learner(mdp, "td", record=True, steps=20_000, source=source).run()
        steps = np.concatenate(learner.recorded)
        assert np.bincount(steps["state"]) / 20_000 == pytest.approx(chances, abs=0.012)
        assert np.bincount(steps["next_state"]) / 20_000 == pytest.approx(chances[::-1], abs=0.012)
        assert stats.kstest(steps["reward"], stats.norm(3, 2).cdf).pvalue > 0.001


class GenerousLake(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 7 * reward, *rest


def patched_lake():
    env = FrozenLakeEnv(is_slippery=False)
    step = env.step
    env.step = lambda action: (lambda s, r, *rest: (s, 7 * r, *rest))(*step(action))
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.wrappers.TransformReward(FrozenLakeEnv(is_slippery=False), lambda r: 7 * r),
        lambda: GenerousLake(is_slippery=False),
        patched_lake,
    ],
)
def test_changed_rewards_are_not_bypassed(make):
    assert Learner(make).run(20_000).V[14] == pytest.approx(7)
    with pytest.raises(UserError, match="needs the exact model"):
        tabular.solve(make)


def test_the_fickle_passenger_is_not_bypassed():
    settings = {"env.kwargs": {"fickle_passenger": True, "fickle_probability": 1.0}}
    learner = Learner("Taxi-v4", record=True, steps=20_000, **settings).run()
    steps = np.concatenate(learner.recorded)
    assert (steps["state"] % 4 != steps["next_state"] % 4).any()  # the destination changed


def test_a_users_table_is_read_only_on_their_word():
    assert tabular.solve(lambda: GenerousLake(), source="model").V[0] == pytest.approx(0.5420259)


class Walk(gym.Env):
    """Right from the first of three cells pays 1 at the end, whatever the cells are called."""

    def __init__(self, space, cells, actions=None):
        self.observation_space, self.cells = space, cells
        self.action_space = actions or spaces.Discrete(3, start=-1)
        self.seen = set()

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return self.cells[0], {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.seen.add(int(np.sum(action)))
        self.at += np.sum(action) == 1
        return self.cells[self.at], float(self.at == 2), self.at == 2, False, {}


@pytest.mark.parametrize(
    ("space", "cells", "first"),
    [
        (spaces.Discrete(3, start=-1), [-1, 0, 1], 0),
        (spaces.Discrete(3), np.array([2, 0, 1]), 2),
        (spaces.MultiDiscrete([2, 3], start=[5, 0]), np.array([[6, 1], [5, 2], [5, 0]]), (1, 1)),
        (spaces.Tuple([spaces.Discrete(2)] * 2), [(1, False), (0, True), (0, False)], (1, 0)),
        (spaces.MultiBinary(2), np.array([[0, 1], [1, 1], [0, 0]]), (0, 1)),
        (spaces.Dict(x=spaces.Discrete(3)), [{"x": 1}, {"x": 2}, {"x": 0}], 1),
    ],
)
def test_discrete_spaces(space, cells, first):
    env = Walk(space, cells)
    Q = Learner(lambda: env, gamma=0.5).run(2000).Q
    assert Q[first] == pytest.approx([0.25, 0.25, 0.5])
    assert env.seen == {-1, 0, 1}


def test_numbering_goes_both_ways():
    space = spaces.Tuple([spaces.Discrete(2, start=3), spaces.MultiDiscrete([[2, 3]])])
    numbering = Numbering(space, "actions")
    assert all(space.contains(numbering.value(i)) for i in range(12))
    assert [numbering.index(numbering.value(i)) for i in range(12)] == list(range(12))


class Masked(gym.Env):
    """Two steps that each pay -1. The masked action, 0, has the initial value 0."""

    action_space = spaces.Discrete(3)
    MASK = np.array([0, 1, 1], np.int8)

    def __init__(self, how):
        self.how, self.observation_space = how, spaces.Discrete(3)
        if how == "method":
            self.action_masks = lambda: self.MASK
        if how == "observation":
            self.observation_space = spaces.Dict(
                at=spaces.Discrete(3), action_mask=spaces.MultiBinary(3)
            )

    def observe(self):
        shown = {"at": self.at, "action_mask": self.MASK} if self.how == "observation" else self.at
        return shown, {"action_mask": self.MASK} if self.how == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return self.observe()

    def step(self, action):
        assert action != 0
        self.at += 1
        observation, info = self.observe()
        return observation, -1.0, self.at == 2, False, info


@pytest.mark.parametrize("how", ["info", "observation", "method"])
@pytest.mark.parametrize(
    "method", ["q_learning", "expected_sarsa", "double_q_learning", "dyna_q", "mc_control", "td"]
)
def test_a_mask_binds_the_greedy_action_the_random_one_and_the_target(how, method):
    run = tabular.fit(
        lambda: Masked(how), method, gamma=1, steps=1000, eval_episodes=3, log_points=1
    )
    assert run.tables().V[:2] == pytest.approx([-2, -1])
    assert not run.tables().policy[:2, 0].any()


@pytest.mark.parametrize("source", ["model", "env"])
def test_taxis_mask_is_used_on_request(source):
    def worst_reward(**settings):
        learner = Learner("Taxi-v4", record=True, steps=2000, source=source, **settings).run()
        return np.concatenate(learner.recorded)["reward"].min()

    assert (worst_reward(), worst_reward(use_action_mask=True)) == (-10, -1)


def test_a_step_function():
    def step(state, action, rng):
        return 0, float(rng.random() < (0.2, 0.7)[action]), True

    Q = Learner(tabular.StepEnv(step, 1, 2), behaviour="uniform", step_size="average").run(20_000).Q
    assert Q[0] == pytest.approx([0.2, 0.7], abs=0.02)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [((5, 0.0, False), "5 is not among the observations"), ((0, np.nan, False), "reward nan")],
)
def test_a_bad_answer_names_the_seed_and_step(answer, cause):
    with pytest.raises(UserError, match=f"seed 4, step 0: .*{cause}"):
        Learner(tabular.StepEnv(lambda *_: answer, 2, 2), seed=4).run(10)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_environments_own_exception_keeps_its_traceback(error):
    def broken(state, action, rng):
        raise error

    with pytest.raises(error) as caught:
        Learner(tabular.StepEnv(broken, 2, 2)).run(10)
    assert caught.traceback[-1].name == "broken"


def test_binning():
    env = tabular.BinObservation(gym.make("CartPole-v1"), [1, 2, 4, 4], low=-2, high=2)
    assert env.observation(np.array([1.9, -0.1, -7, 2])).tolist() == [0, 0, 0, 3]
    assert env.observation(np.array([-2, 0, -0.5, 0.5])).tolist() == [0, 1, 1, 2]
    with pytest.raises(UserError, match=r"dimension 1 .* bin_low"):
        Learner("CartPole-v1", bins=5)


def test_binned_cartpole_is_learned():
    high = np.array([2.4, 3, 0.2, 2])
    settings = {"bins": [1, 1, 6, 6], "bin_low": -high, "bin_high": high, "eval_episodes": 10}
    run = tabular.fit("CartPole-v1", "sarsa", n_step=8, steps=40_000, **settings)
    assert run.results[0]["eval_return_mean"] > 100  # random play gets 22


def test_a_text_grid_as_people_save_it():
    Path("maze.txt").write_bytes("\ufeff\r\ns . #\r\nc f g \r\n\r\n".encode())
    Q = tabular.solve("maze.txt", gamma=1).Q
    assert Q[0].tolist() == [-4, -3, -103, -4]  # up, right, down, left


def test_slipping_and_holes():
    env = tabular.gridworld("H\nS\nG", step_reward=0, goal_reward=1, fall_reward=-1, slip=0.2)
    assert tabular.value_iteration(env.mdp, 0).Q[1] == pytest.approx([-0.8, 0, 0.8, 0])


@pytest.mark.parametrize("name", ["RandomWalk-v0", "WindyGridworld-v0"])
def test_our_environments_pass_gymnasiums_checks(name):
    env = gym.make(f"tabular.problems.textbook:{name}").unwrapped
    check_env(env, skip_render_check=True)
    assert tabular.model_of(env) is env.mdp


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("S.\n.x", "line 2 .* 'X'"),
        ("S.\n\n..G", "line 3 .* 3 cells"),
        ("..G", "no start"),
        ("", "empty"),
    ],
)
def test_bad_grids_are_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        tabular.gridworld(text)


def test_an_mdp_from_a_file():
    np.savez("mdp.npz", P=[[[0.5, 0.5]], [[0, 1]]], R=[[1], [0]])
    assert pytest.approx([2, 0]) == tabular.solve("mdp.npz", gamma=1).V
    np.savez("pickled.npz", P=np.array([{}]), R=[0])
    with pytest.raises(UserError, match="not a NumPy file of plain arrays"):
        tabular.solve("pickled.npz")


def test_a_damaged_compressed_file_is_refused():
    np.savez_compressed("mdp.npz", P=[[[1.0]]], R=[[1]])
    content = bytearray(Path("mdp.npz").read_bytes())
    name_length, extra_length = np.frombuffer(content[26:30], "<u2")
    content[30 + name_length + extra_length] = 0xFF  # a kind of block that deflate does not have
    Path("mdp.npz").write_bytes(content)
    with pytest.raises(UserError, match="not a NumPy file of plain arrays"):
        tabular.solve("mdp.npz")


def test_a_table_too_large_is_refused_before_it_is_made():
    with pytest.raises(UserError, match="too many for a table"):
        Learner(Walk(spaces.MultiDiscrete([100] * 12), []))


def test_a_random_map_is_the_same_for_the_model_and_for_evaluation():
    settings = {"env.kwargs": {"map_name": None, "is_slippery": False}, "plot": False}
    assert (
        tabular.fit("FrozenLake-v1", "value_iteration", **settings).results[0]["eval_return_mean"]
        == 1
    )
