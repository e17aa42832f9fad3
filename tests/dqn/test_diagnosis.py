"""Runs made to fail in each usual way say so, and healthy ones say nothing."""

import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import events, scalars

import dqn

PACE = {"steps": 4000, "num_envs": 8, "steps_per_update": 16, "learning_starts": 200}
PACE |= {"batch_size": 32, "eval.episodes": 20, "num_seeds": 2}


class Quiz(gym.Env):
    """Five to ten questions, and a point for each right answer."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(4)

    def __init__(self, questions=4):
        self.observation_space = gym.spaces.Discrete(questions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length = int(self.np_random.integers(5, 11))
        return self.ask(), {}

    def ask(self):
        self.question = int(self.np_random.integers(self.observation_space.n))
        return self.question

    def step(self, action):
        reward, self.left = float(action == self.question % 4) / self.length, self.left - 1
        return self.ask(), reward, self.left == 0, False, {}


def late(change):
    class Late(dqn.Callback):
        def on_update(self, run, metrics):
            if run.updates == 237:  # the last
                with torch.no_grad():
                    change(run.nets.online.layers)

    return {"callbacks": [Late]}


def said(capsys, tmp_path, env=Quiz, **settings):
    run = dqn.fit(env, folder=tmp_path / "run", **{**PACE, **settings})
    lines = capsys.readouterr().out.partition("What may have gone wrong:\n")[2].splitlines()
    [page] = [
        value.tensor.string_val[0].decode()
        for event in events(run.folder)
        for value in event.summary.value
        if value.tag == "diagnosis"
    ]
    assert all(line.partition(": ")[2] in page for line in lines if line.startswith("  seed 0"))
    return lines, run


FAILURES = {
    "no reward was ever seen.*-200.*exploration.rule=extended": {
        "exploration.rule": "epsilon_greedy",
        "env": "gymnasium:MountainCar-v0",
        "num_envs": 2,
        "eval.times": 1,
    },
    "still improving.*steps=48000": {
        **{"env.kwargs.questions": 60, "gamma": 0, "lr": {"schedule": "constant", "start": 2e-4}},
        **{"steps": 16_000, "num_envs": 32, "steps_per_update": 64, "learning_starts": 5000},
        **{"epsilon.schedule": "constant", "epsilon.start": 0.3, "eval.times": 4},
        **{"eval.episodes": 100, "eval.curve_episodes": 50},
    },
    "collapsed.*was 1 at.*keep_best": late(lambda layers: layers[-1].weight.neg_()),
    "Q is far above.*target_sync": late(lambda layers: layers[-1].bias.add_(100)),
    "9.% of the last hidden layer's units are dormant": {
        "network": {"activation": "relu", "layer_norm": False},
        **late(lambda layers: layers[-2].bias[:, 6:].fill_(-100)),
    },
}


@pytest.mark.parametrize("line", FAILURES)
def test_a_run_made_to_fail_says_how(capsys, tmp_path, line):
    lines, _ = said(capsys, tmp_path, **FAILURES[line])
    assert [x for x in lines if re.search(rf"seed 0 \(and 1 more\): .*{line}", x)], lines


@pytest.mark.parametrize(
    "settings",
    [{}, {"gamma": 0.9, "network.activation": "relu"}, {"stop_at_return": 0.99}],
)
def test_a_healthy_run_is_left_in_peace(capsys, tmp_path, settings):
    lines, run = said(capsys, tmp_path, **{**settings, "num_seeds": 4})
    assert list(run.scores.values()) == pytest.approx([1] * 4) and lines == []
    assert np.max(scalars(run.folder)["train/dormant_units"], 0)[1] < 0.5
