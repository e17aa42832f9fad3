"""Objects passed from Python get names that tell tasks apart, in any process."""

import subprocess
import sys
import threading
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from helpers import ENVIRON

import dqn
import dqn.report
from dqn.common.names import is_outside, may_replace, name_of, resolve, was_passed

BRIEF = {
    "steps": 32,
    "learning_starts": 16,
    "eval": {"episodes": 1, "times": 1, "num_envs": 1},
    "quiet": True,
}


class Maker:
    def __init__(self, setting):
        self.setting, self.lock, self.itself = setting, threading.Lock(), self

    def make(self):
        return self.setting


def closure(setting):
    return lambda: setting


def local_class(setting):
    class Local:
        def step(self):
            return setting

    return Local


KINDS = [
    lambda x: partial(gym.make, x),
    lambda x: partial(gym.make, "CartPole-v1", size=x),
    lambda x: lambda x=x: x,
    lambda x: Maker(x).make,
    lambda x: partial(closure, np.full(5000, 0) + (np.arange(5000) == 2500) * x),
    lambda x: Maker(torch.tensor([x])),
    closure,
    local_class,
    Maker,
]


@pytest.mark.parametrize("make", KINDS)
def test_a_name_follows_the_bound_values(make):
    one, again, other = make(1), make(1), make(2)
    assert name_of(one) == name_of(again) != name_of(other)
    name = name_of(one)
    assert resolve("env", name) is one and was_passed(name) and is_outside(name)
    assert may_replace(name, name_of(again)) and not may_replace(name, name_of(other))


def test_lambdas_differ_by_their_code_and_by_only_what_they_read():
    assert name_of(lambda: gym.make("A-v0")) != name_of(lambda: gym.make("B-v0"))
    args, config = SimpleNamespace(env="A-v0", seed=0), {"size": 1, "lr": 1}

    def make():
        return gym.make(args.env, size=config["size"])

    first = name_of(make)
    args.seed = config["lr"] = 2
    assert name_of(make) == first
    args.env = "B-v0"
    assert name_of(make) != first


def test_what_can_be_imported_keeps_its_plain_name():
    assert name_of(closure) == f"{__name__}:closure" and name_of(Maker) == f"{__name__}:Maker"


def test_names_are_the_same_in_another_process():
    script = """
from dqn.common.names import name_of
class Own:
    def __init__(self): self.words, self.marker = {"a", "b", "c", "d"}, object()
def make(): return Own(), LEVEL in {"x", "y", "z"}
for LEVEL in (1, 2): print(name_of(make), name_of(Own()))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env={**ENVIRON, "PYTHONHASHSEED": seed}, text=True
        ).split()
        for seed in "12"
    )
    assert first == second and first[0] != first[2] and first[1] == first[3]


def test_a_stored_name_is_found_again_only_if_its_values_are(monkeypatch):
    def loss():
        return weight

    weight, loss.__module__, loss.__qualname__ = 1, "__main__", "loss"
    monkeypatch.setattr(sys.modules["__main__"], "loss", loss, raising=False)
    name = name_of(loss)
    monkeypatch.setattr("dqn.common.names._passed", {})
    assert resolve("loss", name) is loss
    monkeypatch.setattr("dqn.common.names._passed", {})
    weight = 2
    with pytest.raises(dqn.UserError, match="pass it again"):
        resolve("loss", name)


def test_partials_of_one_function_are_two_tasks(tmp_path):
    for name in ("CartPole-v1", "MountainCar-v0"):
        dqn.fit(partial(gym.make, name), folder=tmp_path / name, **BRIEF)
    report = dqn.report.load(tmp_path)
    assert report.problems.empty
    assert ["CartPole_v1" in env for env in report.envs] == [True, False]


def test_a_run_that_recorded_no_digest_resumes(tmp_path):
    dqn.fit(partial(gym.make, "CartPole-v1"), folder=tmp_path, **BRIEF)
    with pytest.raises(dqn.UserError, match="cannot change on resuming"):
        dqn.fit(partial(gym.make, "CartPole-v1", max_episode_steps=5), resume=tmp_path, steps=48)
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    config["env"]["id"] = "gymnasium.envs.registration:make"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    run = dqn.fit(partial(gym.make, "CartPole-v1"), resume=tmp_path, steps=64, quiet=True)
    assert run.results[0]["steps"] == 64
