"""Every kind of observation, action and mask, through training and `dqn.load`."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import make_agent, weights
from toy_envs import Cue, Masked, Units

from dqn import UserError
from dqn.envs.spaces import Actions

QUICK = {
    "steps": 2400,
    "steps_per_update": 8,
    "learning_starts": 200,
    "batch_size": 32,
    "eval.times": 1,
    "eval.episodes": 8,
}
OBSERVATIONS = {
    "scalar box": spaces.Box(-1, 1, ()),
    "float64": spaces.Box(1e9, 1e9 + 1, (3,), np.float64),
    "float16 table": spaces.Box(-1, 1, (2, 3), np.float16),
    "uint16": spaces.Box(0, 60_000, (2,), np.uint16),
    "discrete from -1": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([[3, 4], [2, 5]], start=[[-1, 0], [5, 1]]),
    "multi-binary": spaces.MultiBinary((2, 4)),
    "channels first": spaces.Box(0, 255, (3, 8, 9), np.uint8),
    "channels last": spaces.Box(0, 1, (10, 10, 4), bool),
    "no channels": spaces.Box(-np.inf, np.inf, (9, 9)),
    "loose bounds": spaces.Box(-1e6, 1e6, (8, 8)),
    "nested": spaces.Dict(
        a=spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 1, (2,))]),
        b=spaces.Dict(image=spaces.Box(0, 255, (8, 8, 1), np.uint8)),
    ),
}


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_observations(fit, name):
    space = OBSERVATIONS[name]
    space.seed(2)
    cues = [space.sample(), space.sample()]
    if name == "loose bounds":
        cues = [np.sign(cue) for cue in cues]
    policy = fit(partial(Cue, space, cues), **QUICK).policy()
    assert [policy.act(cue) for cue in cues] == [0, 1]
    batch = concatenate(space, cues, create_empty_array(space, 2))
    np.testing.assert_allclose(policy.q_values(batch), [[1, 0], [0, 1]], atol=0.05)
    assert policy.act(cues).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("space", "answers"),
    [
        (spaces.Discrete(3, start=-1), (-1, 1)),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), ([1, 1], [2, -1])),
        (spaces.MultiDiscrete([3]), ([2], [1])),
        (spaces.MultiBinary(3), ([1, 0, 1], [0, 1, 1])),
    ],
    ids=str,
)
def test_actions(fit, space, answers):
    policy = fit(partial(Cue, spaces.Discrete(2), (0, 1), space, answers), **QUICK).policy()
    for cue, answer in enumerate(answers):
        assert space.contains(policy.act(cue))
        assert np.array_equal(policy.act(cue), answer)
    assert np.array_equal(policy.act([0, 1]), answers)


def test_too_many_actions_are_refused():
    with pytest.raises(UserError, match="1,099,511,627,776 actions, and the limit is 4,096"):
        Actions.of(spaces.MultiBinary(40))


def test_masks_of_a_product_may_come_part_by_part():
    read = Actions.of(spaces.MultiDiscrete([2, 3])).read_mask
    expected = [False, False, False, True, False, True]
    for mask in (([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1], [[0, 0, 0], [1, 0, 1]], expected):
        assert read(mask).tolist() == expected


@pytest.mark.parametrize("source", ["info", "observation", "method"])
def test_a_mask_binds_acting_exploring_and_the_target(fit, source):
    run = fit(partial(Masked, source), gamma=1, n_step=1, **QUICK)
    policy, env = run.policy(), Masked(source)
    for state, expected in enumerate([[-np.inf, -3, 7], [-5, -3, -np.inf]]):
        mask = None if source == "observation" else env.MASKS[state]
        obs = env.show(state)[0]
        np.testing.assert_allclose(policy.q_values(obs, mask=mask), expected, atol=0.1)
        assert policy.act(obs, mask=mask) == np.argmax(expected)
    assert run.scores[0] == 7


@pytest.mark.parametrize(
    ("dtype", "high"), [(np.uint8, 255), (bool, 1), (np.float32, 1), (np.float32, 255)]
)
@pytest.mark.parametrize("layout", ["chw", "hwc", "hw"])
def test_images_are_read_channels_first_and_scaled_once(layout, dtype, high):
    picture = np.zeros((1 if layout == "hw" else 3, 9, 12))
    picture[-1, 2, 7] = 1
    given = {"chw": picture, "hwc": picture.transpose(1, 2, 0), "hw": picture[0]}[layout]
    given = (given * high).astype(dtype)
    agent, source = make_agent(partial(Cue, spaces.Box(0, high, given.shape, dtype), [given] * 2))
    image = agent.q.encoder(torch.from_numpy(source.envs.observation[0])[None])
    np.testing.assert_allclose(image[0, 0], picture)


class InPlace(gym.ObservationWrapper):
    shared = np.zeros(4, np.float32)

    def observation(self, observation):
        self.shared[:] = observation
        return self.shared


def test_an_array_changed_in_place_learns_as_copies_do(brief):
    short = {"env.kwargs.max_episode_steps": 12}
    plain, reused = brief(**short), brief(**short, **{"env.wrappers": [InPlace]})
    assert torch.equal(weights(plain.folder), weights(reused.folder))


@pytest.mark.parametrize("head", ["scalar", "categorical"])
@pytest.mark.parametrize("factor", [1024.0, 1 / 1024])
def test_units_do_not_matter(brief, factor, head):
    """Powers of two scale floats exactly, so the two runs must agree step for step."""
    wrapper = {"_target_": Units, "scale": factor, "reward_scale": factor}
    brief = partial(brief, target_rule="munchausen", network={"head": head})
    plain, scaled = brief().policy(), brief(**{"env.wrappers": [wrapper]}).policy()
    obs = np.array([0.01, -0.2, 0.03, 0.4], np.float32)
    np.testing.assert_allclose(
        scaled.q_values(obs * factor), plain.q_values(obs) * factor, rtol=1e-5
    )
