import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import BRIEF_ARGS, command, curves, weights
from scipy import stats
from torch import nn

from dqn.tensors.rng import Rng


def dropout_torso(shape):
    return nn.Sequential(nn.Linear(shape[0], 9), nn.BatchNorm1d(9), nn.Dropout(0.2), nn.ReLU())


VARIANTS = {
    "default": {},
    "vanilla": {"agent": "vanilla", "network.hidden": [37, 11], "batch_size": 13, "num_envs": 3},
    "own torso": {"network.torso": dropout_torso},
    "by episodes": {"epsilon.decay_episodes": 3, "lr.decay_episodes": 100},
}


def test_the_same_command_twice_gives_the_same_weights(tmp_path):
    for name in "ab":
        assert command(*BRIEF_ARGS, f"hydra.run.dir={name}", cwd=tmp_path).returncode == 0
    assert torch.equal(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert curves(tmp_path / "a") == curves(tmp_path / "b")


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_seed_is_the_same_bit_for_bit_among_other_companions(brief, variant):
    first = brief(seed=0, num_seeds=4, **VARIANTS[variant])
    second = brief(seed=3, num_seeds=4, **VARIANTS[variant])
    assert torch.equal(weights(first.folder, 3), weights(second.folder, 3))
    assert first.scores[3] == second.scores[3]
    assert not torch.equal(weights(first.folder, 2), weights(first.folder, 3))


def test_a_seed_alone_matches_itself_in_company_to_rounding(brief):
    alone, together = brief(seed=2, steps=1680), brief(seed=0, num_seeds=5, steps=1680)
    assert alone.results[0]["updates"] == 200
    torch.testing.assert_close(
        weights(alone.folder, 2), weights(together.folder, 2), rtol=1e-4, atol=1e-4
    )


class Slippery(gym.ActionWrapper):
    def action(self, action):
        return self.action_space.sample() if self.np_random.random() < 0.5 else action


def test_the_action_space_and_the_global_generators_are_seeded_too(brief):
    wrappers = {"env.wrappers": [Slippery, "toy_envs:GlobalNoise"]}
    first = brief(**wrappers)
    np.random.seed(5)
    second = brief(**wrappers)
    assert torch.equal(weights(first.folder), weights(second.folder))
    assert np.random.random() == np.random.RandomState(5).random()  # the caller's, untouched


def test_streams_give_their_generators_numbers_however_they_are_drawn_and_saved():
    streams, drawn = Rng([3, 4], "weights"), []
    for count in (5, 4000, 200, 9000, 1, 7):
        drawn.append(streams.uniform(count))
        if count < 10:
            state, streams = streams.state_dict(), Rng([0, 0], "weights")
            streams.load_state_dict(state)
    for seed, numbers in zip((3, 4), np.hstack(drawn), strict=True):
        generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0, 0)))
        assert np.array_equal(numbers, generator.random(len(numbers)))
    assert stats.kstest(streams.normal(20_000).ravel(), "norm").pvalue > 0.01
