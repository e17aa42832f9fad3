"""The environments of the runs in tests/dqn/stored, which name them. Leave them as they are."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Picture(gym.Env):
    """Three steps, each showing random numbers. The paying action alternates."""

    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def show(self):
        return self.np_random.integers(0, 100, (8, 8, 3)).astype(np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def step(self, action):
        self.t += 1
        return self.show(), 3.0 * (action == self.t % 2), self.t == 3, False, {}


class Table(Picture):
    observation_space = spaces.Box(-np.inf, np.inf, (10, 8))

    def show(self):
        return (self.np_random.normal(size=(10, 8)) * np.logspace(-3, 2, 8)).astype(np.float32)


class Mixed(Picture):
    observation_space = spaces.Dict(
        image=Picture.observation_space, id=spaces.Discrete(3), x=spaces.Box(0, 9, (2,))
    )

    def show(self):
        x = self.np_random.uniform(0, 9, 2).astype(np.float32)
        return {"image": super().show(), "id": self.t % 3, "x": x}
