"""Tasks whose units, bounds or rare values could mislead a learner's scaling."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Catch(gym.Env):
    """A ball falls down 12 rows, and a paddle must be under it. Pixels are 0 or `bright`."""

    action_space = spaces.Discrete(3)

    def __init__(self, bright=1.0, high=255.0):
        self.bright, self.observation_space = bright, spaces.Box(0, high, (12, 9))

    def show(self):
        picture = np.zeros((12, 9), np.float32)
        picture[self.row, self.ball] = picture[11, self.paddle] = self.bright
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.ball, self.paddle = 0, self.np_random.integers(9), 4
        return self.show(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action - 1, 0), 8)
        ends = self.row == 11
        return self.show(), ends * (1.0 if self.paddle == self.ball else -1.0), ends, False, {}


class Ledger(gym.Env):
    """One step. The sign of one cell, in the column with the least numbers, names the action."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(10, 8), bound=np.inf):
        self.observation_space = spaces.Box(-bound, bound, shape)
        self.sizes = np.logspace(-3, 2, shape[-1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        table = self.np_random.uniform(-1, 1, self.observation_space.shape) * self.sizes
        self.table = table.astype(np.float32)
        return self.table, {}

    def step(self, action):
        return self.table, float(action == (self.table[3, 0] > 0)), True, False, {}


class Jackpot(gym.Env):
    """One step that pays 1, or 1,000 once in 1,000: in a state that shows it, or unforeseen."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

    def __init__(self, is_shown=True):
        self.is_shown, self.episodes = is_shown, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.episodes = int(self.np_random.integers(1000))
        self.episodes += 1
        self.is_rare = self.episodes % 1000 == 0
        self.obs = np.array([self.is_rare and self.is_shown, self.np_random.random()], np.float32)
        return self.obs, {}

    def step(self, action):
        return self.obs, 1000.0 if self.is_rare else 1.0, True, False, {}


class Glitching(gym.ObservationWrapper):
    def observation(self, observation):
        if self.np_random.random() < 1e-4:
            observation = observation.copy()
            observation[2] = 9999
        return observation


def with_a_constant(env, value=0.0):
    space = spaces.Box(-np.inf, np.inf, (5,))
    return gym.wrappers.TransformObservation(env, lambda x: np.append(x, np.float32(value)), space)


def rescaled(env, factor=1.0, reward_factor=1.0, bound=np.inf):
    """`factor` is one number, or one for each feature."""
    if isinstance(env.observation_space, spaces.Box):
        space, factor = spaces.Box(-bound, bound, env.observation_space.shape), np.float32(factor)
        env = gym.wrappers.TransformObservation(env, lambda x: x * factor, space)
    return gym.wrappers.TransformReward(env, lambda reward: reward * reward_factor)
