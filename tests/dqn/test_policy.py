import numpy as np
import pytest
import torch
from torch import nn
from toy_envs import Masked

import dqn
from dqn import UserError

OBS = np.array([0.0, 0.1, -0.02, 0.3], np.float32)


def test_a_policy_file_is_enough_by_itself(brief, tmp_path):
    run = brief()
    expected = dqn.load(run.folder).q_values(OBS)
    (run.folder / "seed-0/policy.pt").rename(tmp_path / "mine.pt")
    policy = dqn.load(str(tmp_path / "mine.pt"))
    assert np.array_equal(policy.q_values(OBS.tolist()), expected)
    assert policy.act(OBS) == expected.argmax() and type(policy.act(OBS)) is int
    assert policy.act(np.stack([OBS] * 3), mask=[[1, 0], [0, 1], [1, 0]]).tolist() == [0, 1, 0]
    assert policy.act(np.stack([OBS] * 2), mask=[0, 1]).tolist() == [1, 1]


def test_bad_input_names_its_cause(brief):
    run = brief(num_seeds=2)
    with pytest.raises(UserError, match="several seeds: load one of seed-0, seed-1"):
        dqn.load(run.folder)
    with pytest.raises(UserError, match="there is no policy at"):
        dqn.load(run.folder / "seed-2")
    with pytest.raises(UserError, match="is not a deep-q-lab policy"):
        dqn.load(run.folder / "checkpoint.pt")
    policy = run.policy(1)
    for obs, mask, cause in [
        (OBS[:3], None, r"shape \(3,\); the policy takes \(4,\)"),
        (OBS * np.nan, None, "NaN"),
        (OBS, [0, 0], "allows no action"),
        (OBS, [1, 1, 1], "for 2 actions"),
    ]:
        with pytest.raises(UserError, match=cause):
            policy.act(obs, mask=mask)


def test_acting_without_the_mask_that_training_had_warns(brief):
    with pytest.warns(UserWarning, match="pass mask="):
        brief(Masked).policy().act(0)


class Torso(nn.Linear):
    def __init__(self, shape, width):
        super().__init__(shape[0], width)


def test_the_caller_supplies_a_torso_of_their_own(brief):
    network = {"torso": Torso, "torso_kwargs": {"width": 5}, "hidden": []}
    run = brief(num_seeds=2, network=network, normalize={"observations": False})
    with pytest.raises(UserError, match="torso=TheClass"):
        run.policy(1)
    policy = run.policy(1, torso=Torso)
    saved = torch.load(run.folder / "checkpoint.pt", weights_only=True)["agent"]["learner"][
        "networks"
    ]["q"]
    weight, bias = (saved[f"network.torsos.0.copies.1.{name}"] for name in ("weight", "bias"))
    features = weight @ torch.from_numpy(OBS) + bias
    expected = features @ saved["network.layers.0.weight"][1] + saved["network.layers.0.bias"][1, 0]
    np.testing.assert_allclose(policy.q_values(OBS), expected, rtol=1e-5)


def test_loading_imports_nothing_that_the_file_names(brief, tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    path = brief().folder / "seed-0/policy.pt"
    content = torch.load(path, weights_only=True)
    content["network"]["torso"] = "stranger:Torso"
    torch.save(content, path)
    with pytest.raises(UserError, match="torso of its own, stranger:Torso"):
        dqn.load(path)
    torch.save({**content, "weights": Torso((1,), 1)}, path)
    with pytest.raises(UserError, match="holds more than data"):
        dqn.load(path)
