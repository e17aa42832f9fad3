import copy
import functools
import itertools

import pytest
import torch
from helpers import BRIEF, Crash

import dqn
from dqn.agent import Agent
from dqn.common import cli

torch.set_num_threads(1)
composed = functools.cache(cli.compose)  # Hydra takes as long as a brief run.


@pytest.fixture
def fit(tmp_path, pytestconfig, monkeypatch):
    """`dqn.fit`, quiet, in a new temporary folder each time."""
    numbers = itertools.count()
    monkeypatch.setattr(cli, "compose", lambda name, x: copy.deepcopy(composed(name, tuple(x))))

    def run(env="CartPole-v1", **settings):
        if device := pytestconfig.getoption("device"):
            settings.setdefault("device", device)
        return dqn.fit(env, folder=tmp_path / f"run-{next(numbers)}", quiet=True, **settings)

    return run


@pytest.fixture
def brief(fit):
    return lambda env="CartPole-v1", **settings: fit(env, **{**BRIEF, **settings})


@pytest.fixture
def crashed(brief, tmp_path, monkeypatch):
    """Runs until a crash at step 600, after a checkpoint at step 480. Returns the folder."""

    def run(env="CartPole-v1", **settings):
        learn = Agent.update

        def crash(agent):
            if agent.steps >= 600:
                raise Crash
            return learn(agent)

        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setattr(Agent, "update", crash)
            brief(env, **{"checkpoint_every": 240, **settings})
        return max(tmp_path.glob("run-*"))

    return run
