import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import tabular
from dqn.common.errors import UserError
from tabular import MDP

SOLVERS = [tabular.value_iteration, tabular.policy_iteration]


def random_arrays(seed, n_states=4, n_actions=2):
    rng = np.random.default_rng(seed)
    P = rng.dirichlet(np.full(n_states, 0.5), (n_states, n_actions))
    return P, rng.normal(size=(n_states, n_actions))


def dense_values(P, R, gamma, actions):
    rows = np.arange(len(P))
    return np.linalg.solve(np.eye(len(P)) - gamma * P[rows, actions], R[rows, actions])


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(
    ("env", "gamma", "optimum"),
    [
        ("FrozenLake-v1", 0.9, 0.0688909),
        ("FrozenLake-v1", 0.99, 0.5420259),
        ("FrozenLake-v1", 1, 14 / 17),
        ("FrozenLake8x8-v1", 0.9, 0.0064111),
        ("FrozenLake8x8-v1", 0.99, 0.4146404),
        ("CliffWalking-v1", 0.9, -7.4581342),
        ("CliffWalking-v1", 0.99, -12.2478977),
        ("CliffWalking-v1", 1, -13),
        ("Taxi-v4", 0.9, -1.2633231),
        ("Taxi-v4", 0.99, 6.3274643),
        ("Blackjack-v1", 1, -0.043113),
        ("WindyGridworld-v0", 1, -15),
    ],
)
def test_known_optima(solve, env, gamma, optimum):
    mdp = tabular.model_of(env)
    solution = solve(mdp, gamma)
    assert solution.start_value == pytest.approx(optimum, abs=1e-6)
    policy = solution.policy[: mdp.n_observations]
    assert tabular.start_value(mdp, gamma, policy) == pytest.approx(optimum, abs=1e-6)


def test_blackjack_soft_13_against_a_deuce():
    hits_below_20 = np.indices((32, 11, 2))[0] < 20
    tables = tabular.solve("Blackjack-v1", "policy_evaluation", policy=hits_below_20)
    assert tables.V[13, 2, 1] == pytest.approx(-0.277204, abs=1e-6)
    assert tables.Q.shape == (32, 11, 2, 2)


def test_random_walk_values_are_sixths():
    V = tabular.solve("RandomWalk-v0", "policy_evaluation").V
    assert pytest.approx([0, 1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 0]) == V


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 0.95]))
def test_optimal_values_are_those_of_the_best_of_all_policies(seed, gamma):
    P, R = random_arrays(seed)
    every = [dense_values(P, R, gamma, list(a)) for a in itertools.product((0, 1), repeat=4)]
    mdp = MDP.from_arrays(P, R)
    assert pytest.approx(every[5]) == tabular.policy_evaluation(mdp, gamma, [0, 1, 0, 1]).V
    for solve in SOLVERS:
        assert pytest.approx(R + gamma * P @ np.max(every, axis=0)) == solve(mdp, gamma).Q


@pytest.mark.parametrize("solve", SOLVERS)
def test_a_short_horizon_takes_the_near_reward_and_a_long_one_the_far(solve):
    outcomes = [(0, 0, 1, 0, 1, True), (0, 1, 1, 1, 0, False), (1, 0, 1, 1, 5, True)]
    solution = solve(MDP.from_outcomes(2, 2, outcomes, start=0), 1, horizon=2)
    assert solution.V[:, 0].tolist() == [5, 1]
    assert solution.policy[:, 0].argmax(axis=1).tolist() == [1, 0]


def test_a_horizon_gives_a_value_to_a_policy_that_never_ends():
    forever = MDP.from_arrays([[[1.0]]], [[2.0]])
    assert tabular.policy_evaluation(forever, 1, horizon=7).start_value == 14


def test_a_policy_that_never_ends_at_gamma_1_is_refused():
    cliff, always_up = tabular.model_of("CliffWalking-v1"), np.zeros(48)
    with pytest.raises(UserError, match="never ends from state 0"):
        tabular.policy_evaluation(cliff, 1, always_up)
    with pytest.raises(UserError, match="never ends"):
        tabular.fit("CliffWalking-v1", "td", policy=always_up, gamma=1)


@pytest.mark.parametrize("solve", SOLVERS)
def test_a_loop_that_pays_for_ever_is_refused(solve, monkeypatch):
    monkeypatch.setattr("tabular.exact.MAX_SWEEPS", 1000)
    mdp = MDP.from_outcomes(1, 2, [(0, 0, 1, 0, 1, False), (0, 1, 1, 0, 0, True)], start=0)
    with pytest.raises(UserError, match="lower gamma"):
        solve(mdp, 1)
    with pytest.raises(UserError, match="never ends"):
        solve(MDP.from_arrays([[[1.0]]], [[-1.0]]), 1)


def test_100_000_states_in_a_corridor():
    n = 100_000
    onwards = np.minimum(np.arange(n) + 1, n - 1)
    P = sparse.csr_array((np.ones(n), (np.arange(n), onwards)), (n, n))
    mdp = MDP.from_arrays(P, -np.ones((n, 1)), start=0, terminal=[n - 1])
    assert tabular.policy_iteration(mdp, 1).start_value == pytest.approx(1 - n)
    assert tabular.value_iteration(mdp, 0.5).start_value == pytest.approx(-2)


def test_100_000_states_that_mix_quickly():
    n, rng = 100_000, np.random.default_rng(0)
    places = (np.repeat(np.arange(2 * n), 2), rng.integers(n, size=4 * n))
    P, R = sparse.csr_array((np.full(4 * n, 0.5), places), (2 * n, n)), rng.random((n, 2))
    V = tabular.policy_iteration(MDP.from_arrays(P, R), 0.99).V
    assert abs((R + 0.99 * (P @ V).reshape(n, 2)).max(axis=1) - V).max() < 1e-7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"P": np.ones((2, 1, 2))}, "state 0, action 0: probabilities sum to 2"),
        ({"P": [[[2, -1]], [[0, 1]]]}, "-1.0 is not a probability"),
        ({"P": np.ones((1, 2, 2)) / 2}, r"\(states, actions, states\)"),
        ({"R": np.ones(3)}, "R must have the shape"),
        ({"R": [[np.nan], [0]]}, "the reward is nan"),
        ({"start": 5}, "start must be"),
        ({"terminal": [9]}, "terminal must be"),
    ],
)
def test_bad_arrays_are_refused(arguments, cause):
    with pytest.raises(UserError, match=cause):
        MDP.from_arrays(**{"P": np.ones((2, 1, 2)) / 2, "R": np.ones((2, 1))} | arguments)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [(np.ones((16, 4)), "summing to 1"), (np.full(16, 4), "action 4"), ([0, 1], "the shape")],
)
def test_bad_policies_are_refused(policy, cause):
    with pytest.raises(UserError, match=cause):
        tabular.solve("FrozenLake-v1", "policy_evaluation", policy=policy)


def test_a_given_policy_is_evaluated_in_states_that_no_episode_reaches_too():
    outcomes = [(state, action, 1, state, action, True) for state in (0, 1) for action in (0, 1)]
    mdp = MDP.from_outcomes(2, 2, outcomes, start=0)
    assert tabular.solve(mdp, "policy_evaluation", policy=[0, 1]).V.tolist() == [0, 1]
