"""Vector environments in NumPy, and a plain one, whose every transition can be told by its rule."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

SPACE = spaces.Box(0, 100, (2,), np.float32)
GOAL, LIMIT = 6, 3


class Walk(gym.Env):
    """Observes (position, time). Action a moves a + 1 and pays the new position.

    It starts at 0, 1 or 2, terminates at GOAL or beyond, and is otherwise cut at LIMIT steps.
    """

    observation_space, action_space = SPACE, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.integers(3), 0], np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state += (action + 1, 1)
        position, time = self.state.tolist()
        info = {"is_success": position >= GOAL, "time": time}
        return self.state.copy(), position, position >= GOAL, time >= LIMIT, info


def sync(num_envs, mode="NextStep", make=Walk):
    return SyncVectorEnv([make] * num_envs, copy=False, autoreset_mode=mode)


class Walks(VectorEnv):
    """`Walk` in NumPy. Its rows share a generator, and it reuses its array."""

    single_observation_space, single_action_space = SPACE, spaces.Discrete(2)

    def __init__(self, num_envs, mode="NextStep", takes_mask=True):
        self.num_envs, self.mode, self.takes_mask = num_envs, mode, takes_mask
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.observation_space = batch_space(SPACE, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.state, self.ended = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)

    def begin(self, rows):
        self.state[rows], self.ended[rows] = 0, False
        self.state[rows, 0] = self.np_random.integers(3, size=rows.sum())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        is_partial = self.takes_mask and options
        self.begin(options["reset_mask"] if is_partial else np.ones(self.num_envs, bool))
        return self.state, {}

    def step(self, actions):
        waiting = self.ended.copy()
        assert self.mode == "NextStep" or not waiting.any()
        self.state[:, 0] += actions + 1
        self.state[:, 1] += 1
        self.begin(waiting)
        position, time = self.state.T.copy()
        terminated, truncated = position >= GOAL, time >= LIMIT
        self.ended, info = terminated | truncated, {"is_success": terminated, "time": time}
        if self.mode == "SameStep":
            info = {"final_obs": self.state.copy(), "final_info": info, "time": time * ~self.ended}
            self.begin(self.ended.copy())
        return self.state, position * ~waiting, terminated, truncated, info


def six_walks():
    return Walks(6)
