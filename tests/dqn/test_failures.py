"""Environments and seeds that go wrong, and environments in worker processes."""

import json
import traceback
from functools import partial

import pytest
import torch
from helpers import BRIEF, weights
from toy_envs import Trouble

import dqn
from dqn import UserError, storage
from dqn.agent import Agent


@pytest.mark.parametrize(
    ("kind", "cause", "num_workers"),
    [
        ("nan", "observation holds a NaN or an infinity", 0),
        ("nan", "observation holds a NaN or an infinity", 2),
        ("shape", r"observation has shape \(1,\); its space has \(4,\)", 0),
        ("text", "observation has shape", 0),
        ("inf", "the reward is inf", 0),
        ("none", "the reward is None", 0),
        ("die", r"an environment worker died \(SIGKILL\)", 2),
    ],
)
def test_a_fault_names_the_seed_the_step_and_the_cause(brief, tmp_path, kind, cause, num_workers):
    with pytest.raises(UserError, match=f"at step 396, seed 7: {cause}"):
        brief(partial(Trouble, kind), seed=7, checkpoint_every=120, num_workers=num_workers)
    assert storage.load(tmp_path / "run-0/checkpoint.pt", "checkpoint")["agent"]["steps"] == 360


@pytest.mark.parametrize("num_workers", [0, 1])
def test_the_users_exception_keeps_its_traceback(brief, num_workers):
    with pytest.raises(ZeroDivisionError) as caught:
        brief(partial(Trouble, "raise"), seed=7, num_workers=num_workers)
    text = "".join(traceback.format_exception(caught.value))
    assert 'raise ZeroDivisionError("my own bug")' in text
    assert "seed 7" in text and "step 396" in text


def test_workers_give_the_same_results(brief):
    here, there = (brief("Taxi-v4", num_seeds=2, num_workers=workers) for workers in (0, 3))
    assert here.scores == there.scores
    for seed in (0, 1):
        assert torch.equal(weights(here.folder, seed), weights(there.folder, seed))


RAINBOW = {"network.head": "categorical", "replay.sampler": "prioritized"}


@pytest.mark.parametrize("settings", [{}, RAINBOW], ids=["default", "categorical"])
def test_one_seed_diverging_does_not_spoil_the_others(brief, monkeypatch, settings):
    settings = {"num_seeds": 3, "checkpoint_every": 160, **settings}
    healthy = brief("Taxi-v4", **settings)
    learn = Agent.update

    def poisoned(agent):
        if agent.steps == 360:
            agent.learner.optimizer.weights.values[1] = float("nan")
        return learn(agent)

    monkeypatch.setattr(Agent, "update", poisoned)
    with pytest.raises(
        dqn.Diverged, match="seed 1 diverged by step 400: the loss is nan"
    ) as caught:
        brief("Taxi-v4", **settings)
    folder = caught.value.run.folder
    assert list(caught.value.run.scores) == [0, 2]
    assert torch.equal(weights(folder, 2), weights(healthy.folder, 2))
    assert json.loads((folder / "seed-1/result.json").read_text())["status"] == "diverged"
    assert not (folder / "seed-1/policy.pt").exists()

    monkeypatch.undo()
    (folder / "checkpoint.before-divergence.pt").replace(folder / "checkpoint.pt")
    dqn.fit(resume=folder, quiet=True)
    assert torch.equal(weights(folder, 1), weights(healthy.folder, 1))


def test_values_that_explode_stop_the_run_early(brief, tmp_path):
    with pytest.raises(dqn.Diverged, match="far past any possible return") as caught:
        brief(agent="vanilla", lr={"start": 1000}, steps=10**6)
    assert caught.value.run.results[0]["steps"] < BRIEF["steps"]
    assert not (tmp_path / "run-0/checkpoint.pt").exists()
