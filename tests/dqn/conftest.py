import itertools

import pytest
import torch
from helpers import BRIEF

import dqn

torch.set_num_threads(1)


@pytest.fixture
def fit(tmp_path):
    """`dqn.fit`, quiet, in a new temporary folder each time."""
    numbers = itertools.count()

    def run(env="CartPole-v1", **settings):
        return dqn.fit(env, folder=tmp_path / f"run-{next(numbers)}", quiet=True, **settings)

    return run


@pytest.fixture
def brief(fit):
    return lambda env="CartPole-v1", **settings: fit(env, **{**BRIEF, **settings})
