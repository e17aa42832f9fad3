"""Small tasks that need memory, or deep exploration."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Corridors(gym.Env):
    """A cue of 0 or 1, then corridors that look alike. The last action pays 1 if it is the cue."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.t += 1
        is_last = self.t > self.length
        reward = float(is_last and action == self.cue)
        return 2 + (self.t >= self.length), reward, is_last, False, {}


class Noise(gym.Env):
    """Random observations, rewards and masks. Episodes end at random, in either way."""

    observation_space = spaces.Box(-1, 1, (3,), np.float32)
    action_space = spaces.Discrete(3)

    def show(self):
        mask = np.arange(3) != self.np_random.integers(4)
        return self.np_random.uniform(-1, 1, 3).astype(np.float32), {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show()

    def step(self, action):
        (observation, info), end = self.show(), self.np_random.integers(12)
        return observation, self.np_random.normal(), end == 0, end == 1, info


class Lock(gym.Env):
    """Pays 1 for `length` right actions in a row, and a wrong one leads to states with no way back.

    The observation is a one-hot grid of floats.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, length=14):
        self.code = np.random.default_rng(0).integers(2, size=length)
        self.observation_space = spaces.Box(0, 1, (length + 1, 8), np.float32)

    def show(self):
        grid = np.zeros(self.observation_space.shape, np.float32)
        grid[self.t, int(self.has_failed)] = 1
        return grid

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.has_failed = 0, False
        return self.show(), {}

    def step(self, action):
        self.has_failed |= action != self.code[self.t]
        self.t += 1
        is_last = self.t == len(self.code)
        return self.show(), float(is_last and not self.has_failed), is_last, False, {}
