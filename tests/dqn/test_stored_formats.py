"""A run stored by each released format must keep opening. Never regenerate these folders."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import scalars

import dqn

STORED = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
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
    after = scalars(run.folder)["train/loss"]
    assert after[:2] == scalars(folder)["train/loss"]
    assert [step for step, _ in after] == [100, 200, 300, 400]
