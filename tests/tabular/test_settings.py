"""Every setting is applied or refused, and config.yaml tells different tasks apart."""

from dataclasses import fields
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import yaml

import tabular
from dqn.common.errors import UserError
from tabular.config import METHODS, Config

DATA = {"episode": [0], "state": [0], "action": [0], "reward": [1], "next_state": [1]}
DATA["terminated"] = [True]
LAKE = {"env": "FrozenLake-v1"}


@pytest.mark.parametrize(
    ("base", "key", "value"),
    [
        (LAKE | {"method": "mc"}, "importance_sampling", "ordinary"),
        (LAKE | {"method": "dyna_q"}, "prior_count", 50),
        (LAKE, "decimal", "comma"),
        (LAKE, "eval_max_steps", 5),
        (LAKE, "bin_low", 0),
        (LAKE | {"behaviour": "uniform"}, "epsilon", 0.1),
        (LAKE | {"behaviour": "uniform"}, "improve_every_episodes", 5),
        (LAKE | {"method": "td"}, "risk", 1),
        (LAKE | {"method": "value_iteration"}, "source", "env"),
        (LAKE | {"method": "value_iteration"}, "policy", "uniform"),
        (LAKE | {"method": "value_iteration"}, "log_points", 3),
        (LAKE | {"method": "value_iteration", "eval_episodes": 0}, "time_limit_steps", 5),
        (LAKE | {"epsilon.schedule": "constant"}, "epsilon.decay_steps", 5),
        (LAKE | {"dataset": DATA}, "source", "env"),
        *[
            ({"dataset": DATA, "method": "td", "estimate": "Q"}, *setting)
            for setting in {
                "expected": True,
                "time_limit_steps": 5,
                "bins": 3,
                "use_action_mask": True,
                "source": "env",
                "decimal": "comma",
                "eval_episodes": 5,
                "steps": 5,
                "behaviour": "uniform",
                "env.kwargs.slip": 0.1,
            }.items()
        ],
        *[
            ({"dataset": DATA, "method": "mc"}, *setting)
            for setting in {
                "step_size": 0.1,
                "importance_sampling": "ordinary",
                "record": True,
            }.items()
        ],
    ],
)
def test_a_setting_with_no_effect_is_refused_before_anything_is_written(base, key, value):
    with pytest.raises(UserError, match=key.partition(".")[0]):
        tabular.fit(**base, **{key: value})
    assert not list(Path().iterdir())


def test_what_runs_in_memory_refuses_the_settings_of_a_whole_run():
    with pytest.raises(UserError, match="num_seeds"):
        tabular.Learner("FrozenLake-v1", num_seeds=3)
    with pytest.raises(UserError, match="time_limit_steps"):
        tabular.solve("FrozenLake-v1", time_limit_steps=3)


OTHER_VALUES = {
    **{"seed": 1, "steps": 1500, "episodes": 20, "gamma": 0.5, "horizon": 3, "estimate": "Q"},
    **{
        "policy": np.tile([0.1, 0.4, 0.4, 0.1], (6, 1)),
        "behaviour": np.tile([0.4, 0.2, 0.2, 0.2], (6, 1)),
    },
    **{"epsilon": 0.7, "risk": 0.01, "step_size": {"decay_visits": 3}, "n_step": 3},
    **{"expected": True, "visits": "every", "truncated_episodes": "discard", "trace_decay": 0.3},
    **{"importance_sampling": "ordinary", "traces": "replacing", "improve_every_episodes": 9},
    **{"initial_values": 5, "planning_steps": 2, "prior_model": np.ones((6, 4, 6)) / 6},
    **{"prior_count": 9, "time_limit_steps": 3, "decimal": "comma", "bin_low": 0, "bin_high": 1},
    **{"num_seeds": 2, "plot": False, "log_points": 3, "eval_episodes": 3, "eval_max_steps": 3},
    **{"workers": 2, "bins": 3, "use_action_mask": True, "dataset": DATA},
}


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].kind != "exact"])
def test_each_setting_changes_what_is_learned_or_is_refused(method):
    tested_elsewhere = {"env", "method", "record", "source"}
    assert {*OTHER_VALUES, *tested_elsewhere} == {setting.name for setting in fields(Config)}
    grid = tabular.gridworld("S..\n.HG", slip=0.2)

    def learned(**settings):
        settings = {"steps": 1000, "time_limit_steps": 6} | settings
        tables = tabular.Learner(grid, method, **settings).run().tables
        return tables.V.tobytes(), tables.Q is None

    usual = learned()
    for key, value in OTHER_VALUES.items():
        try:
            assert learned(**{key: value}) != usual, f"{key} was ignored"
        except UserError:
            continue


def _bandit(reward):
    return tabular.MDP.from_outcomes(1, 1, [(0, 0, 1, 0, reward, True)], start=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: {"env": _bandit(x)},
        lambda x: {"env": tabular.MDPEnv(_bandit(x))},
        lambda x: {"env": tabular.gridworld("S.G", goal_reward=x)},
        lambda x: {"env": gym.make("FrozenLake-v1", is_slippery=x == 1)},
        lambda x: {"env": gym.make("FrozenLake-v1", max_episode_steps=x)},
        lambda x: {"env": partial(gym.make, "FrozenLake-v1", max_episode_steps=x)},
        lambda x: {"env": lambda: tabular.MDPEnv(_bandit(x))},
        lambda x: {"env": tabular.StepEnv(lambda *_: (0, x, True), 1, 1)},
        lambda x: {"dataset": DATA | {"reward": [x]}},
        lambda x: {"dataset": pd.DataFrame(DATA | {"reward": [x]})},
        lambda x: {"dataset": tabular.Dataset.from_arrays(**DATA | {"reward": [x]})},
    ],
)
def test_a_task_from_python_is_recorded_by_its_content(make):
    def task(x):
        given = make(x)
        brief = {"steps": 5, "log_points": 1, "eval_episodes": 0} if "env" in given else {}
        run = tabular.fit(**given, **brief, plot=False, folder=str(len(list(Path().iterdir()))))
        config = yaml.safe_load((run.folder / "config.yaml").read_text())
        return config["env"]["id"] or config["dataset"]

    assert task(1) == task(1) != task(2)


def test_an_environment_as_registered_keeps_its_id():
    assert tabular.Learner(gym.make("FrozenLake-v1")).problem.name == "FrozenLake-v1"
