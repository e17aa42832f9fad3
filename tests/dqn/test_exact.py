"""Trained networks against exact answers."""

import gymnasium as gym
import numpy as np
import pytest
from benchmarks.optimum import shortfalls
from helpers import scalars
from toy_envs import Endless, Mdp

RANDOM_PLAY = {"epsilon.schedule": "constant", "eval.times": 1, "eval.episodes": 4}


@pytest.mark.parametrize(
    "settings",
    [{}, {"agent": "vanilla"}, {"n_step": 1, "target_sync.mode": "polyak"}],
    ids=["default", "vanilla", "polyak"],
)
def test_the_network_comes_within_2_percent_of_q_star(fit, settings):
    sizes = {"steps": 200_000, "num_envs": 100, "steps_per_update": 100, "batch_size": 512}
    sizes |= {"replay.capacity": 200_000, "capture": True}
    run = fit(Mdp, gamma=0.8, **RANDOM_PLAY, **sizes, **settings)
    np.testing.assert_allclose(run.policy().q_values(np.arange(3)), Mdp.q_star(0.8), rtol=0.02)


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_time_limit_is_not_a_termination(fit, n_step):
    def make():
        return gym.wrappers.TimeLimit(Endless(), 5)

    settings = {"steps": 10_000, "gamma": 0.9, "n_step": n_step, "target_sync.period_updates": 10}
    run = fit(make, **RANDOM_PLAY, **settings)
    assert run.policy().q_values(0) == pytest.approx([10, 10], rel=0.01)
    logged = scalars(run.folder)
    assert logged["eval/predicted_value"][-1][1] == pytest.approx(10, rel=0.01)
    assert logged["eval/discounted_return"][-1][1] == pytest.approx((1 - 0.9**5) / 0.1)
    assert {value for _, value in logged["episode/length"]} == {5}
    assert run.results[0]["episodes"] == 2000


@pytest.mark.parametrize("env", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_the_default_agent_comes_within_5_percent_of_the_tabular_optimum(env):
    assert shortfalls(env, eval={"times": 1, "episodes": 1}) <= 0.05
