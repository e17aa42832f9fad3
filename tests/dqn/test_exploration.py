import numpy as np
import pytest

from dqn.exploration import ExtendedEpsilonGreedy, Mixed, boltzmann, epsilon_greedy
from dqn.tensors.rng import Rng

ENVS = 20_000


def shares(rule, q, epsilon, **kwargs):
    q = np.tile(np.array(q, float), (1, ENVS, 1))
    actions = rule(q, np.array([[epsilon]]), Rng([0], "exploration"), **kwargs)
    return np.bincount(actions[0], minlength=q.shape[-1]) / ENVS


def test_each_environment_draws_its_own_coin():
    assert shares(epsilon_greedy, [0, 1, 0], 0.3) == pytest.approx([0.1, 0.8, 0.1], abs=0.01)


def test_ties_are_drawn_among_all_the_maxima():
    assert shares(epsilon_greedy, [2, 1, 2, 2], 0) == pytest.approx(
        [1 / 3, 0, 1 / 3, 1 / 3], abs=0.01
    )


@pytest.mark.parametrize("rule", [epsilon_greedy, boltzmann, ExtendedEpsilonGreedy((1, ENVS))])
def test_a_masked_action_is_never_explored(rule):
    found = shares(rule, [-np.inf, 0, 0], 1.0)
    assert found[0] == 0
    assert found[1] == pytest.approx(0.5, abs=0.015)


def test_boltzmann_draws_from_the_softmax():
    found = shares(boltzmann, [0, np.log(3)], 0.5, temperature=2.0)
    assert found == pytest.approx([0.25, 0.75], abs=0.01)


def test_extended_exploration_holds_actions_for_zeta_durations():
    rule, random = ExtendedEpsilonGreedy((1, ENVS)), Rng([0], "exploration")
    q = np.tile([0.0, 0.0, 1.0], (1, ENVS, 1))
    first = rule(q, np.ones((1, 1)), random).copy()
    second = rule(q, np.zeros((1, 1)), random)
    # A duration above 1 has probability 1 - 1 / zeta(2).
    assert (second[first == 0] == 0).mean() == pytest.approx(1 - 6 / np.pi**2, abs=0.02)
    rule.episodes_ended(np.ones((1, ENVS), bool))
    assert (rule(q, np.zeros((1, 1)), random) == 2).all()


def mixed_shares(rule, epsilons):
    """For each seed, the share that is not greedy in each of four kinds of environment."""
    random, q = Rng([0, 1], "exploration"), np.tile([0.0, 1.0], (2, ENVS, 1))
    for epsilon in epsilons:
        actions = rule(q, np.array([[epsilon]]), random)
    return 1 - actions.reshape(2, -1, 4).mean(1)


def test_mixed_exploration_searches_harder_until_rewards_differ():
    def rule():
        made, ends = Mixed((2, ENVS)), np.zeros((2, ENVS), bool)
        ends[1, :10] = True  # Only the second seed reaches the goal.
        made.rewarded(np.full((2, ENVS), -1.0), ends)
        return made

    low, high = 1 / 32, 1 / 4  # half of 1 / 16, and of its fourth root
    expected = [[low, high, low, high], [low, low, low, high]]
    np.testing.assert_allclose(mixed_shares(rule(), [1 / 16]), expected, atol=0.02)
    held = 0.5 * (1 - 6 / np.pi**2)  # half of the random actions that last two steps or more
    longer = 0.5 * (1 - 1 / sum(1 / n for n in range(1, 65)))
    expected = [[longer, longer, longer, 0], [0, held, 0, 0]]
    np.testing.assert_allclose(mixed_shares(rule(), [1, 0]), expected, atol=0.02)


@pytest.mark.parametrize(
    ("rewards", "ends", "is_clue"),
    [([0, 0], True, False), ([0, 1], False, True), ([1, 1], False, False), ([1, 1], True, True)],
)
def test_what_tells_good_actions_from_bad(rewards, ends, is_clue):
    rule = Mixed((2, ENVS))
    for reward in rewards:
        rule.rewarded(np.full((2, ENVS), reward), np.full((2, ENVS), ends))
    assert (mixed_shares(rule, [1, 0])[0, 0] == 0) == is_clue
