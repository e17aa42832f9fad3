from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import make_agent, play, sample, stored
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import Counter, Cue

from dqn import UserError
from dqn.envs.spaces import Interface
from dqn.replay.buffer import ReplayBuffer


@pytest.mark.parametrize(("terminate", "discounts"), [(False, [0.25, 0.5]), (True, [0, 0])])
def test_windows_end_with_the_episode_and_the_short_tail_is_kept(terminate, discounts):
    agent, source = make_agent(partial(Counter, (1, 2), terminate), num_envs=1, n_step=3, gamma=0.5)
    play(agent, source, 4)
    batch = stored(agent)
    assert batch.observation.flatten().tolist() == [0, 1, 0, 1]
    assert batch.reward[0].tolist() == [2, 2, 2, 2]
    assert batch.discount[0].tolist() == discounts * 2
    # The final observation is 2; the next episode's first is 0.
    assert batch.next_observation.flatten().tolist() == [2, 2, 2, 2]


class Diary(gym.Env):
    """Ends at random, never repeats an observation, and notes all that happens to it."""

    observation_space = spaces.Box(0, 2**40, (1,), np.int64)
    action_space = spaces.Discrete(5)

    def __init__(self):
        self.notes = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(2**40, size=1), {}

    def step(self, action):
        end = self.np_random.integers(8)
        return (
            self.np_random.integers(2**40, size=1),
            self.np_random.normal(),
            end == 0,
            end <= 2,
            {},
        )


class Notes(gym.wrappers.TimeLimit):
    def reset(self, **kwargs):
        self.obs, info = self.env.reset(**kwargs)
        return self.obs, info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.unwrapped.notes.append((self.obs, action, reward, terminated, truncated, obs))
        self.obs = obs
        return obs, reward, terminated, truncated, info


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    num_envs=st.integers(1, 3),
    n_step=st.integers(1, 4),
    rows=st.integers(4, 12),
    steps=st.integers(1, 50),
    stack=st.sampled_from([1, 3]),
)
def test_replay_matches_a_naive_reading_of_what_happened(num_envs, n_step, rows, steps, stack):
    def make():
        env = Diary() if stack == 1 else gym.wrappers.FrameStackObservation(Diary(), stack)
        return Notes(env, 10**6)

    options = {"num_envs": num_envs, "n_step": n_step, "replay.capacity": rows * num_envs}
    agent, source = make_agent(make, num_seeds=2, gamma=0.9, **options)
    assert agent.learner.sampler.replay.frames.depth == stack
    play(agent, source, steps)
    batch = stored(agent)
    assert (
        agent.learner.sampler.replay.size == min(steps, rows) * num_envs
    )  # so no reset counts as a step
    for row, env in enumerate(source.envs.envs):
        notes = env.env.unwrapped.notes
        for t in range(max(0, steps - rows), steps):
            total, discount = 0.0, 1.0
            for _, _, reward, terminated, truncated, last in notes[t : t + n_step]:  # noqa: B007
                total += discount * reward
                discount *= 0.0 if terminated else 0.9
                if terminated or truncated:
                    break
            at = (row // num_envs, t % rows * num_envs + row % num_envs)
            assert batch.observation[at].tolist() == notes[t][0].tolist()
            assert batch.action[at] == notes[t][1]
            assert batch.reward[at].item() == pytest.approx(total, abs=1e-5)
            assert batch.discount[at].item() == pytest.approx(discount)
            assert batch.next_observation[at].tolist() == last.tolist()


def test_an_image_beside_a_float64_vector_stays_narrow():
    space = spaces.Dict(
        image=spaces.Box(0, 255, (8, 8, 3), np.uint8), speed=spaces.Box(-1, 1, (2,), np.float64)
    )
    agent, _ = make_agent(partial(Cue, space, [space.sample(), space.sample()]))
    assert [store.dtype for store in agent.learner.sampler.replay.frames.stores] == [
        torch.uint8,
        torch.float64,
    ]


def stacked_frames():
    space = spaces.Box(0, 255, (84, 84), np.uint8)
    return gym.wrappers.FrameStackObservation(Cue(space, [space.sample()] * 2), 4)


def test_a_million_stacked_frames_take_under_7_5_gb():
    interface = Interface.of(stacked_frames())
    replay = ReplayBuffer(interface, (1, 8), 10**6, 3, 0.99, torch.device("meta"))
    tensors = [*replay.frames.stores, replay.action_frames, replay.reward_flags]
    assert 84 * 84 * 10**6 < sum(tensor.nbytes for tensor in tensors) < 7.5e9


def test_a_replay_that_cannot_fit_is_refused_with_its_size(brief, tmp_path):
    with pytest.raises(UserError, match=r"the replay needs 7,1\d\d\.\d GB"):
        brief(stacked_frames, steps=10**9, replay={"capacity": 10**9})
    assert not list(tmp_path.iterdir())


def test_without_replay_an_update_sees_only_the_newest_steps():
    options = {"replay.enabled": False, "num_envs": 2, "steps_per_update": 2, "n_step": 1}
    agent, source = make_agent(partial(Counter, [1] * 100), **options)
    for t in range(5):
        play(agent, source, 1)
        assert sample(agent).observation.flatten().tolist() == [t, t]


def test_a_return_stops_before_an_exploratory_action():
    options = {"num_envs": 1, "n_step": 3, "gamma": 0.5, "cut_at_exploration": True}
    agent, source = make_agent(partial(Counter, [1] * 9), **options)
    agent.learner.updates = 1
    for greedy in (False, True, False, True, True, True):
        agent.explore = lambda q, *_, greedy=greedy: q.argmax(-1) if greedy else q.argmin(-1)
        play(agent, source, 1)
    batch = stored(agent)
    assert batch.reward[0].tolist() == [1.5, 1, 1.75, 1.75, 1.5, 1]
    assert batch.discount[0].tolist() == [0.25, 0.5, 0.125, 0.125, 0.25, 0.5]
    assert batch.next_observation.flatten().tolist() == [2, 2, 5, 6, 6, 6]
