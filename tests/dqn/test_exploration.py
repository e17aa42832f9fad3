import numpy as np
import pytest

from dqn.exploration import ExtendedEpsilonGreedy, boltzmann, epsilon_greedy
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
