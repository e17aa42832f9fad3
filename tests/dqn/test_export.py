import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import ROOT, command
from torch import nn
from toy_envs import Masked, Units

import dqn
from dqn import UserError
from dqn.export import export

onnxruntime = pytest.importorskip("onnxruntime")


class Samples(gym.Env):
    """Shows samples of any space, and pays in units of 50."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 50.0 * np.sum(action), True, False, {}


def run_onnx(path, **inputs):
    return onnxruntime.InferenceSession(path).run(["q_values", "action"], inputs)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()


def image(shape, dtype=np.uint8, low=0, high=255):
    return spaces.Box(low, high, shape, dtype)


EVERY_KIND = spaces.Dict(
    grid=spaces.MultiBinary((10, 10, 4)),
    depth=image((8, 8), np.float32, -np.inf, np.inf),
    signed=image((2, 6, 6), np.int16, -5, 5),
    far=spaces.Box(1e9, 1e9 + 1, (3,), np.float64),
    counts=spaces.Box(0, 9, (2, 2), np.int32),
    pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4])]),
    flags=spaces.MultiBinary(3),
    level=spaces.Box(0, 1, ()),
)


@pytest.mark.parametrize(
    ("agent", "space", "torso"),
    [
        ("default", EVERY_KIND, "auto"),
        ("rainbow", image((4, 84, 84)), "nature"),  # dueling, categorical and noisy
        ("qr", image((12, 16, 3)), "impala"),
        ("iqn", image((2, 10, 10, 2), np.float32, 0, 1), "minatar"),
        ("dueling", image((9, 9)), "none"),
    ],
)
def test_onnx_runtime_gives_the_q_values_and_actions_of_the_policy(brief, agent, space, torso):
    actions = spaces.MultiDiscrete([2, 3]) if agent == "qr" else spaces.Discrete(3, start=-1)
    hidden = [512] if torso == "nature" else [16, 16]  # The first takes another kernel in PyTorch.
    settings = {"steps": 120, "replay.capacity": 120, "network": {"torso": torso, "hidden": hidden}}
    run = brief(lambda: Samples(space, actions), agent=agent, **settings)
    [path] = export(run.folder)
    assert path == run.folder / "seed-0/policy.onnx"
    policy = dqn.load(run.folder)
    for rows in (1, 7):
        batch = gym.vector.utils.batch_space(space, rows).sample()
        inputs = {"observation": batch}
        if space is EVERY_KIND:
            inputs = {f"observation.{key}": batch[key] for key in batch if key != "pair"}
            inputs |= {f"observation.pair.{i}": batch["pair"][i] for i in (0, 1)}
            for key in ("observation.grid", "observation.flags"):
                inputs[key] = inputs[key].astype(bool)
        q, action = run_onnx(path, **inputs)
        assert_close(q, policy.q_values(batch))
        assert np.array_equal(action, policy.act(batch))


def test_masks_bind_and_values_are_in_the_environments_units(fit):
    run = fit(Masked, steps=4000, learning_starts=100, gamma=0.5, n_step=1, eval={"episodes": 1})
    [path] = export(run.folder)
    q, action = run_onnx(path, observation=np.array([0, 1]), mask=Masked.MASKS[:2].astype(bool))
    np.testing.assert_allclose(q, [[-np.inf, -1.5, 8.5], [-5, -3, -np.inf]], atol=0.2)
    assert action.tolist() == [2, 1]


def test_inputs_in_tiny_units_survive_the_exporters_simplifications(brief):
    def tiny():
        narrow = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[:1], None)
        narrow.observation_space = spaces.Box(-5, 5, (1,))
        return Units(narrow, scale=1e-9, shift=3e-9)

    run = brief(tiny)
    [path] = export(run.folder)
    batch = np.array([[2.95e-9], [3.02e-9]], np.float32)
    assert_close(run_onnx(path, observation=batch)[0], run.policy().q_values(batch))


def normed(shape):
    return nn.Sequential(nn.Linear(shape[0], 6), nn.BatchNorm1d(6), nn.Dropout(0.5))


def test_the_command_exports_a_torso_of_the_users_own(brief, tmp_path):
    run = brief(num_seeds=2, network={"torso": normed})
    with pytest.raises(UserError, match="torso=module:name"):
        export(run.folder)
    work = tmp_path / "work"
    work.mkdir()
    (work / "parts.py").write_text(
        "from torch.nn import *\n"
        "def normed(shape): return Sequential(Linear(shape[0], 6), BatchNorm1d(6), Dropout(0.5))"
    )
    done = command(
        f"run={run.folder}", "torso=parts:normed", "out=m", module="dqn.export", cwd=work
    )
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, "", 2)
    assert {path.name for path in work.iterdir()} - {"__pycache__"} == {"parts.py", "m"}
    batch = np.random.default_rng(0).normal(0, 0.1, (5, 4)).astype(np.float32)
    for seed in (0, 1):
        path = work / f"m/seed-{seed}/policy.onnx"
        assert_close(
            run_onnx(path, observation=batch)[0], run.policy(seed, torso=normed).q_values(batch)
        )
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert metadata["deep_q_lab.format"] == "1"
    assert json.loads(metadata["deep_q_lab.interface"])["actions"]["sizes"] == [2]
    assert str(ROOT).encode() not in path.read_bytes()


class Restless(nn.Module):
    def __init__(self, shape):
        super().__init__()

    def forward(self, x):
        return x + torch.rand_like(x)


def test_a_model_that_disagrees_with_the_policy_is_not_written(brief):
    run = brief(network={"torso": Restless})
    with pytest.raises(UserError, match="so nothing was written"):
        export(run.folder, torso=Restless)
    assert not list(run.folder.rglob("*.onnx"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("dqn.common.extras.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install '\.\[onnx\]'"):
        export("anything")
