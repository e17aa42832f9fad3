import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import make_agent, scalars, weights
from toy_envs import Cue

import dqn
from dqn import UserError, storage


def pictures(shape):
    space = spaces.Box(0, 255, shape, np.uint8)
    cues = np.zeros((2, *shape), np.uint8)
    cues[0, :, : shape[1] // 2], cues[1, :, shape[1] // 2 :] = 255, 255
    return partial(Cue, space, cues), cues


@pytest.mark.parametrize("mixed_precision", [False, True])
@pytest.mark.parametrize("torso", ["minatar", "nature", "impala"])
def test_every_torso_learns_from_pixels(brief, torso, mixed_precision):
    make, cues = pictures((2, 36, 36) if torso == "nature" else (2, 12, 12))
    run = brief(make, mixed_precision=mixed_precision, network={"torso": torso})
    np.testing.assert_allclose(run.policy().q_values(cues), [[1, 0], [0, 1]], atol=0.2)


def test_the_background_is_taken_off_and_kept_in_the_policy(brief):
    cues = np.full((2, 1, 10, 10), 200, np.uint8)
    cues[1, 0, 4, 4] = 202  # one faint pixel: each cue lies 1 from the mean there
    make = partial(Cue, spaces.Box(0, 255, (1, 10, 10), np.uint8), cues)
    policy = brief(make, steps=2400, network={"background": "mean"}).policy()
    np.testing.assert_allclose(policy.q_values(cues), [[1, 0], [0, 1]], atol=0.2)
    images = policy.q.encoder(torch.from_numpy(cues)[None])
    assert torch.count_nonzero(images) == 2
    np.testing.assert_allclose(images[0, :, 0, 4, 4], [-10, 10], rtol=0.2)  # 1 / sqrt(1 / 100)


@pytest.mark.parametrize(
    ("shape", "features"), [((4, 10, 10), 1024), ((4, 84, 84), 3136), ((3, 32, 32), 512)]
)
def test_an_image_gets_a_fitting_torso(shape, features):
    agent, _ = make_agent(pictures(shape)[0], read_as="image", replay={"capacity": 100})
    assert agent.q.network.layers[0].weight.shape[1] == features


@pytest.mark.filterwarnings("error:.*could not be restored")
@pytest.mark.parametrize(
    ("env", "module"), [("MinAtar/Seaquest-v0", "minatar"), ("ALE/Breakout-v5", "ale_py")]
)
def test_games_train_and_resume_exactly(brief, env, module):
    pytest.importorskip(module)
    settings = {"num_envs": 2, "steps_per_update": 40, "batch_size": 4, "lr.schedule": "constant"}
    settings |= {"epsilon.decay_steps": 10**4, "eval.max_episode_steps": 5, "replay.capacity": 600}
    whole, part = brief(env, steps=1000, **settings), brief(env, steps=760, **settings)
    assert part.results[0]["episodes"] >= 2
    dqn.fit(resume=part.folder, steps=1000, quiet=True)
    assert torch.equal(weights(part.folder), weights(whole.folder))


def test_atari_follows_the_protocol(brief):
    pytest.importorskip("ale_py")
    run = brief(
        "ALE/SpaceInvaders-v5",
        steps=1200,
        num_envs=1,
        learning_starts=10**6,
        **{"eval.max_episode_steps": 5},
    )
    saved = storage.load(run.folder / "checkpoint.pt", "checkpoint")
    replay = saved["source"]["replay"]
    assert saved["interface"]["leaves"][0]["shape"] == (4, 84, 84)
    assert saved["config"]["env"]["kwargs"]["repeat_action_probability"] == 0.25
    assert replay["frames"]["ring"][0].shape == (1200, 84, 84)
    assert replay["reward_flags"][..., 0].unique().tolist() == [0, 1]
    # An invader is worth 5 to 30, and a game of three lives lasts hundreds of steps.
    logged = scalars(run.folder)
    assert all(score % 5 == 0 and score > 0 for _, score in logged["episode/return"])
    assert all(length > 250 for _, length in logged["episode/length"])


def test_a_missing_extra_names_the_install_command(brief, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(gym.registry, "ALE/Pong-v5", raising=False)
    with pytest.raises(UserError, match=r"pip install '\.\[atari\]'"):
        brief("ALE/Pong-v5")
