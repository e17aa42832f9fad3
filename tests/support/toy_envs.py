"""Small environments whose right answers can be worked out on paper."""

import os
import signal
import threading
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes its step count. Pays `rewards` in turn, and then terminates or is truncated."""

    observation_space = spaces.Box(0, 1000, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, rewards=(1, 1, 1, 1, 1), terminate=False):
        self.rewards, self.terminate = rewards, terminate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.array([0], np.float32), {}

    def step(self, action):
        self.t += 1
        last = self.t == len(self.rewards)
        obs = np.array([self.t], np.float32)
        return (
            obs,
            self.rewards[self.t - 1],
            last and self.terminate,
            last and not self.terminate,
            {},
        )


class Endless(gym.Env):
    """One state, a reward of 1 at every step, and no end of its own."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


class Mdp(gym.Env):
    """Four states and two actions, with random moves. State 3 ends the episode."""

    P = np.array(
        [
            [[0.1, 0.8, 0.1, 0.0], [0.5, 0.0, 0.5, 0.0]],
            [[0.3, 0.1, 0.5, 0.1], [0.0, 0.7, 0.1, 0.2]],
            [[0.6, 0.2, 0.0, 0.2], [0.1, 0.1, 0.7, 0.1]],
        ]
    )
    R = np.array([[1.0, 0.5], [2.0, 1.0], [0.5, 1.5]])
    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        return self.state, {}

    def step(self, action):
        reward = self.R[self.state, action]
        self.state = int(self.P[self.state, action].cumsum().searchsorted(self.np_random.random()))
        return self.state, reward, self.state == 3, False, {}

    @classmethod
    def q_star(cls, gamma):
        q = np.zeros((3, 2))
        for _ in range(2000):
            q = cls.R + gamma * cls.P[..., :3] @ q.max(axis=1)
        return q


class Cue(gym.Env):
    """One step: shows one of two observations, and pays 1 for the action that goes with it."""

    def __init__(self, observation_space, cues, action_space=None, answers=(0, 1)):
        self.observation_space, self.cues, self.answers = observation_space, cues, answers
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.which = int(self.np_random.integers(2))
        return self.cues[self.which], {}

    def step(self, action):
        assert self.action_space.contains(action), action
        right = np.array_equal(action, self.answers[self.which])
        return self.cues[self.which], float(right), True, False, {}


class Masked(gym.Env):
    """Two steps. Action 2 pays 10 in state 0, where it is legal, and is illegal in state 1."""

    action_space = spaces.Discrete(3)
    MASKS = np.array([[0, 1, 1], [1, 1, 0], [0, 0, 0]], np.int8)
    REWARDS = ((None, 0, 10), (-5, -3, None))

    def __init__(self, source="info"):
        self.source = source
        self.observation_space = spaces.Discrete(3)
        if source == "observation":
            self.observation_space = spaces.Dict(
                state=spaces.Discrete(3), action_mask=spaces.MultiBinary(3)
            )
        if source == "method":
            self.action_masks = lambda: self.MASKS[self.state].astype(bool).tolist()

    def show(self, state):
        mask = self.MASKS[state]
        if self.source == "observation":
            return {"state": state, "action_mask": mask}, {}
        return state, {"action_mask": mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.show(0)

    def step(self, action):
        assert self.MASKS[self.state, action], "a masked action was taken"
        reward = self.REWARDS[self.state][action]
        self.state += 1
        obs, info = self.show(self.state)
        return obs, reward, self.state == 2, False, info


class Coin(gym.Env):
    """Two steps, each paying 0 or 2 at even odds. At gamma 1/2 the return is 0, 1, 2 or 3."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state += 1
        return self.state, 2.0 * (self.np_random.random() < 0.5), self.state == 2, False, {}


class Trouble(gym.Wrapper):
    """CartPole, until its `at`-th step."""

    def __init__(self, kind, at=100):
        super().__init__(gym.make("CartPole-v1"))
        self.kind, self.left = kind, at

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.left -= 1
        if self.left == 0:
            if self.kind == "raise":
                raise ZeroDivisionError("my own bug")
            if self.kind == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            obs = {"nan": obs * np.nan, "shape": obs[:1], "text": "abcd"}.get(self.kind, obs)
            reward = {"inf": np.inf, "none": None}.get(self.kind, reward)
        return obs, reward, *rest


class Uncopyable(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.lock = threading.Lock()


class WallClock(Uncopyable):
    """Neither a copy nor a replay can restore this."""

    def step(self, action):
        obs, *rest = self.env.step(action)
        return obs + np.float32(time.perf_counter_ns() % 997 * 1e-6), *rest


class Curriculum(gym.RewardWrapper):
    """Has state that outlasts an episode and does not show in the observation."""

    steps = 0

    def reward(self, reward):
        self.steps += 1
        return reward * (1 + self.steps / 100)


class GlobalNoise(gym.RewardWrapper):
    def reward(self, reward):
        return reward + np.random.normal()


class Units(gym.Wrapper):
    def __init__(self, env, scale=1.0, shift=0.0, reward_scale=1.0):
        super().__init__(env)
        self.scale, self.shift, self.reward_scale = scale, shift, reward_scale
        self.observation_space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return obs * self.scale + self.shift, info

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs * self.scale + self.shift, reward * self.reward_scale, *rest


gym.register("Endless-v0", Endless)
gym.register("Trouble-v0", Trouble)


class Rock:
    weight = 3


class Collector(Counter):
    """Keeps an object, of a class that a new one lacks, from its third episode on."""

    episodes, bag = 0, None

    def reset(self, **kwargs):
        self.episodes += 1
        self.bag = Rock() if self.episodes >= 3 else None
        return super().reset(**kwargs)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + (self.episodes % 7 == 0) * (self.bag or Rock).weight, *rest


class Pays(Endless):
    def __init__(self, pay=1.0):
        self.pay = pay

    def step(self, action):
        return 0, self.pay, self.np_random.random() < 0.1, False, {}
