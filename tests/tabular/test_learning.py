"""Every method must reach the answer of dynamic programming."""

import gymnasium as gym
import numpy as np
import pytest

import tabular
from dqn.common.errors import UserError
from tabular import MDP, Learner

TD_CONTROL = [
    "sarsa",
    "expected_sarsa",
    "q_learning",
    "sarsa_lambda",
    "double_q_learning",
    "dyna_q",
]
CONTROL = [*TD_CONTROL, "mc_control", "off_policy_mc_control"]


def regret(learner):
    mdp, gamma = learner.problem.model, learner.gamma
    optimum = tabular.value_iteration(mdp, gamma).start_value
    return optimum - tabular.start_value(mdp, gamma, learner.tables.policy)


def stochastic_mdp():
    rng = np.random.default_rng(3)
    P = rng.dirichlet([1, 1, 1, 1, 2], (5, 3))
    return MDP.from_arrays(P, rng.random((5, 3)) + rng.permuted(np.eye(5, 3), axis=1), terminal=[4])


def near_optimal():
    """Under uniform behaviour, this MDP's importance ratios would have infinite variance."""
    return 0.05 + 0.85 * tabular.value_iteration(stochastic_mdp(), 0.8).policy


@pytest.mark.parametrize(
    ("env", "method", "allowed"),
    [
        *[("FrozenLake-v1", method, 0.02 * 0.542) for method in ["mc_control", *TD_CONTROL[:3]]],
        *[("Taxi-v4", method, 0.02 * 6.327) for method in TD_CONTROL[:3]],
        *[("Blackjack-v1", method, 0.005) for method in ("mc_control", "q_learning")],
    ],
)
def test_the_defaults_solve_the_usual_problems(env, method, allowed):
    assert regret(Learner(env, method).run()) < allowed


@pytest.mark.parametrize("method", ["sarsa", "mc_control"])
def test_on_policy_defaults_reach_the_optimum(method):
    cliff = Learner("CliffWalking-v1", method).run()
    assert regret(cliff) < 1e-9
    assert cliff.V[36] == pytest.approx(-(1 - 0.99**13) / 0.01, rel=0.03)
    assert regret(Learner("FrozenLake8x8-v1", method).run()) < 0.02 * 0.4146


def test_n_step_q_learning_reaches_the_optimum_too():
    assert regret(Learner("CliffWalking-v1", n_step=3).run()) < 1e-9


def test_exploring_by_risk_does_not_depend_on_the_units_of_reward():
    def Q(unit):
        rewards = {"step_reward": -unit, "goal_reward": -unit, "fall_reward": -100 * unit}
        return Learner(tabular.gridworld("....\nSCCG", **rewards), "sarsa", steps=50_000).run().Q

    assert np.array_equal(Q(1024), 1024 * Q(1))


def test_an_action_is_explored_in_inverse_proportion_to_its_cost():
    rewards = [1.0, 0.5, -1.0, -99.0]
    bandit = MDP.from_outcomes(1, 4, [(0, a, 1, 0, r, True) for a, r in enumerate(rewards)], 0)
    learner = Learner(bandit, "sarsa", risk=0.05, epsilon=1, steps=2_000_000, record=True)
    steps = np.concatenate(learner.run(1_000_000).recorded)
    stake, last = 0.05 / 0.5 * abs(steps["reward"]).mean(), steps[-20_000:]
    for action, cost in ((1, 0.5), (2, 2.0)):
        taken = last["action"] == action
        assert taken.mean() == pytest.approx(stake / cost / 4, rel=0.15)
        assert last["action_prob"][taken][-1] == pytest.approx(stake / cost / 4, rel=0.01)
    assert 0 < np.sum(last["action"] == 3) < 40


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *[(method, {}) for method in CONTROL],
        *[(method, {"n_step": 3}) for method in TD_CONTROL[:3]],
        ("sarsa", {"improve_every_episodes": 50}),
        ("mc_control", {"improve_every_episodes": 50, "visits": "every"}),
        ("q_learning", {"behaviour": "uniform"}),
        ("off_policy_mc_control", {"behaviour": "uniform"}),
        ("off_policy_mc_control", {"behaviour": near_optimal(), "importance_sampling": "weighted"}),
        (
            "off_policy_mc_control",
            {
                "behaviour": near_optimal(),
                "importance_sampling": "ordinary",
                "step_size": "average",
            },
        ),
    ],
)
def test_control_finds_the_optimal_values(method, settings):
    mdp = stochastic_mdp()
    learner = Learner(mdp, method, gamma=0.8, steps=3_000_000, **settings).run()
    assert regret(learner) < 1e-9
    np.testing.assert_allclose(learner.V, tabular.value_iteration(mdp, 0.8).V, rtol=0.04)


@pytest.mark.parametrize("estimate", ["V", "Q"])
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("mc", {}),
        ("mc", {"visits": "every", "step_size": 0.0005}),
        ("mc", {"behaviour": "uniform"}),
        ("mc", {"behaviour": "uniform", "importance_sampling": "ordinary"}),
        ("mc", {"time_limit_steps": 2}),
        ("td", {}),
        ("td", {"n_step": 4}),
        ("td_lambda", {}),
        ("td_lambda", {"traces": "replacing"}),
    ],
)
def test_prediction_finds_the_values_of_the_policy(method, settings, estimate):
    mdp, policy = stochastic_mdp(), np.tile([0.5, 0.3, 0.2], (5, 1))
    learner = Learner(mdp, method, gamma=0.8, policy=policy, estimate=estimate, **settings)
    exact = tabular.policy_evaluation(mdp, 0.8, policy)
    learned = getattr(learner.run(3_000_000), estimate)
    np.testing.assert_allclose(learned, getattr(exact, estimate), rtol=0.05)


@pytest.mark.parametrize("source", ["model", "env"])
@pytest.mark.parametrize("method", [*CONTROL, "mc", "td", "td_lambda"])
def test_a_time_limit_is_not_a_termination(method, source):
    """Reward 1 for ever at gamma 0.9 is worth 10, and its first five steps only 4.1."""
    forever = MDP.from_arrays([[[1.0]]], [[1.0]])
    settings = {"gamma": 0.9, "time_limit_steps": 5, "step_size": {"decay_visits": 100}}
    learner = Learner(forever, method, source=source, **settings).run(2000)
    assert learner.V[0] == pytest.approx(10, abs=0.01)


def test_a_truncated_step_bootstraps_from_its_own_final_state():
    env = gym.wrappers.TimeLimit(tabular.StepEnv(lambda s, a, rng: (1, 0.0, False), 2, 1), 1)
    assert Learner(env, "td", gamma=0.5, initial_values=[0, 6]).run(10).V.tolist() == [3, 6]


@pytest.mark.parametrize("method", [*CONTROL, "mc", "td", "td_lambda"])
def test_a_terminal_state_is_worth_0_whatever_its_table_says(method):
    ends_where_it_began = MDP.from_outcomes(1, 1, [(0, 0, 1, 0, 2, True)], start=0)
    learner = Learner(ends_where_it_began, method, initial_values=50).run(100)
    assert learner.V[0] == pytest.approx(2)


def test_initial_values_leave_terminal_states_at_0():
    assert Learner("RandomWalk-v0", "td", initial_values=0.5).V.tolist() == [0, *[0.5] * 5, 0]


def test_td_works_on_a_continuing_task():
    swap = MDP.from_arrays([[[0, 1]], [[1, 0]]], [[1], [0]])
    learner = Learner(swap, "td", gamma=0.5).run(10_000)
    assert (learner.episodes, learner.V.tolist()) == (0, pytest.approx([4 / 3, 2 / 3]))


def test_monte_carlo_with_no_return_to_learn_from_says_so():
    forever = MDP.from_arrays([[[1.0]]], [[1.0]])
    for settings in ({}, {"time_limit_steps": 5, "truncated_episodes": "discard"}):
        with pytest.raises(UserError, match="no episode terminated"):
            tabular.fit(forever, "mc", steps=100, **settings)


@pytest.mark.parametrize("source", ["model", "env"])
def test_a_seed_gives_the_same_run_however_it_is_cut_up(source):
    def Q(seed, *stretches):
        learner = Learner("FrozenLake-v1", "sarsa", n_step=2, seed=seed, source=source)
        return [learner.run(steps) for steps in stretches][-1].Q

    assert np.array_equal(Q(1, 4000), Q(1, 1, 1234, 2765))
    assert not np.array_equal(Q(1, 4000), Q(2, 4000))


@pytest.mark.parametrize("slippery", [False, True])
def test_priors_give_a_head_start(slippery):
    env = gym.make("FrozenLake-v1", is_slippery=slippery)
    mdp = tabular.model_of(env)
    best = tabular.value_iteration(mdp, 0.99)
    gentle = {"start": 0.01, "decay_visits": 100}
    assert regret(Learner(env).run(60)) > 0.4
    assert regret(Learner(env, initial_values=best.Q, step_size=gentle).run(60)) < 1e-9
    planning = {"planning_steps": 10_000}
    assert regret(Learner(env, "dyna_q", **planning).run(20)) > 0.4
    assert (
        regret(Learner(env, "dyna_q", prior_model=mdp, prior_count=1000, **planning).run(60)) < 0.02
    )


def test_dyna_weighs_its_prior_as_pseudo_counts():
    """The prior says state 1, which pays 1, and the truth is state 2, which pays 0."""

    def mdp(after):
        outcomes = [(0, 0, 1, after, 0, False), (1, 0, 1, 1, 1, True), (2, 0, 1, 2, 0, True)]
        return MDP.from_outcomes(3, 1, outcomes, start=0)

    settings = {"prior_model": mdp(1), "prior_count": 30, "planning_steps": 10_000}
    learner = Learner(mdp(2), "dyna_q", gamma=1, step_size=0.002, **settings)
    assert learner.run(episodes=10).V[0] == pytest.approx(30 / 40, abs=0.04)
    assert learner.run(episodes=80).V[0] == pytest.approx(30 / 120, abs=0.04)


def test_dyna_learns_the_rewards_that_a_prior_of_transitions_lacks():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(3), (3, 2)), rng.random((3, 2))
    learner = Learner(MDP.from_arrays(P, R), "dyna_q", gamma=0.5, prior_model=P, prior_count=1e6)
    exact = tabular.value_iteration(MDP.from_arrays(P, R), 0.5)
    np.testing.assert_allclose(learner.run(100_000).Q, exact.Q, rtol=0.01)
