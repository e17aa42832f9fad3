"""A run stored by each released format must keep opening. Never regenerate these folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import scalars

import dqn
from dqn.common.runs import read_config
from dqn.envs.config import EnvConfig
from dqn.envs.make import env_factory

STORED = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.mark.parametrize(
    "folder", [x for x in STORED if not (x / "q_values.json").exists()], ids=lambda x: x.name
)
def test_a_stored_policy_gives_the_values_of_its_weights(folder):
    saved = torch.load(folder / "seed-0/policy.pt", weights_only=True)["weights"]
    w = {name: tensor[0].numpy() for name, tensor in saved.items()}
    obs = np.array([0.01, -0.2, 0.03, 0.4], np.float32)
    x = (obs - w["encoder._parts.0.standardizer.mean"]) * w["encoder._parts.0.standardizer.scale"]
    x = x @ w["network.layers.0.weight"] + w["network.layers.0.bias"]
    x = x / (1 + np.exp(-x)) @ w["network.layers.1.weight"] + w["network.layers.1.bias"]
    np.testing.assert_allclose(dqn.load(folder).q_values(obs), x[0] * w["unit.size"], rtol=1e-5)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_run_resumes(folder, tmp_path):
    run = dqn.fit(resume=shutil.copytree(folder, tmp_path / "run"), steps=400, quiet=True)
    assert run.results[0]["updates"] == 90
    settings = read_config(run.folder, "dqn")
    assert (settings["optimizer"]["lasso"], settings["lr"]["start_for_grids"]) == (0, 5e-4)
    after = scalars(run.folder)["train/loss"]
    assert after[:2] == scalars(folder)["train/loss"]
    assert [step for step, _ in after] == [100, 200, 300, 400]


def first_observations(folder):
    env = env_factory(EnvConfig(read_config(folder, "dqn")["env"]["id"]))()
    return [env.reset(seed=seed)[0] for seed in range(3)]


WITH_VALUES = [folder for folder in STORED if (folder / "q_values.json").exists()]


@pytest.mark.parametrize("folder", WITH_VALUES, ids=lambda folder: folder.name)
def test_a_stored_policy_gives_the_values_that_it_gave(folder):
    q = dqn.load(folder / "seed-0").q_values(first_observations(folder))
    np.testing.assert_allclose(q, json.loads((folder / "q_values.json").read_text()), rtol=1e-5)


@pytest.mark.filterwarnings("error:.*(could not be restored|starts again)")
@pytest.mark.parametrize("folder", WITH_VALUES, ids=lambda folder: folder.name)
def test_a_resumed_run_reads_and_scales_observations_as_it_did(folder, tmp_path):
    """It goes on past an update at which the scales adapt, but too slowly to learn anything."""
    copy = shutil.copytree(folder, tmp_path / "run")
    run = dqn.fit(resume=copy, steps=260, lr={"schedule": "constant", "start": 1e-9}, quiet=True)
    before = np.array(json.loads((folder / "q_values.json").read_text()))
    after = run.policy(0).q_values(first_observations(folder))
    exactly = folder.name.endswith("image")  # The others' scales follow the data, a little.
    assert np.abs(after - before).max() < (1e-5 if exactly else 0.25) * np.abs(before).max()
