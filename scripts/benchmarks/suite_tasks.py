"""The suite's tasks, which other people wrote. They were split before any setting was tried."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from dqn.envs.make import find_spec

SHARE = 0.9  # of the way from random play to a reference score, that solves a task


@dataclass(frozen=True)
class Task:
    make: Callable[[], gym.Env]
    source: str  # of `threshold` or `reference`
    threshold: float | None = None
    reference: float | None = None  # for a task with no threshold
    episodes: int = 100  # for a score: more where returns are noisy
    steps: int = 100_000

    def solved(self, random: float) -> float:
        if self.reference is not None:
            return random + SHARE * (self.reference - random)
        assert self.threshold is not None
        return self.threshold

    def score(self, act: Callable[[Any], Any], env: gym.Env | None = None) -> float:
        env, total = env or self.make(), 0.0
        for episode in range(self.episodes):
            observation, ended = env.reset(seed=None if episode else 0)[0], False
            while not ended:
                observation, reward, terminated, truncated, _ = env.step(act(observation))
                total, ended = total + float(reward), terminated or truncated
        return total / self.episodes

    def random_score(self) -> float:
        env, rng = self.make(), np.random.default_rng(0)
        return self.score(lambda _: int(rng.integers(gym.spaces.flatdim(env.action_space))), env)


def _make(env_id: str, bins: int | None = None, **kwargs: Any) -> gym.Env:
    env = gym.make(find_spec(env_id), disable_env_checker=True, **kwargs)
    return gym.wrappers.DiscretizeAction(env, bins) if bins else env


def _env(env_id: str, **kwargs: Any) -> Callable[[], gym.Env]:
    return partial(_make, env_id, **kwargs)


GYMNASIUM, OPTIMUM, NEAR_OPTIMUM = "Gymnasium's threshold", "the optimum", "5% below the optimum"
MINATAR, BSUITE = "DQN at 5M steps, Young and Tian 2019", "what bsuite counts as no regret"
MINIGRID = "about the shortest path's reward"

TUNING = {
    "CartPole": Task(_env("CartPole-v1"), GYMNASIUM, 475),
    "Acrobot": Task(_env("Acrobot-v1"), GYMNASIUM, -100),
    "MountainCar": Task(_env("MountainCar-v0"), GYMNASIUM, -110),
    "LunarLander": Task(_env("LunarLander-v3"), GYMNASIUM, 200),
    "Pendulum": Task(_env("Pendulum-v1", bins=5), "A2C in RL Zoo", reference=-162),
    "FrozenLake8x8": Task(_env("FrozenLake8x8-v1"), GYMNASIUM, 0.85, episodes=500),
    "CliffWalking": Task(
        _env("CliffWalking-v1", max_episode_steps=200), NEAR_OPTIMUM, -13.65, episodes=10
    ),
    "catch": Task(_env("catch/0"), BSUITE, reference=1),
    "cartpole_noise": Task(_env("cartpole_noise/8"), BSUITE, reference=1000, episodes=20),
    "umbrella_length": Task(_env("umbrella_length/9"), BSUITE, reference=1, episodes=4000),
    "Empty-Random-6x6": Task(_env("MiniGrid-Empty-Random-6x6-v0"), MINIGRID, reference=0.97),
    "Breakout": Task(_env("MinAtar/Breakout-v0", max_episode_steps=2500), MINATAR, reference=10),
}
HELD_OUT = {
    "LunarLander-wind": Task(_env("LunarLander-v3", enable_wind=True), GYMNASIUM, 200),
    "MountainCarContinuous": Task(
        _env("MountainCarContinuous-v0", bins=3), GYMNASIUM, 90, None, 20
    ),
    "FrozenLake": Task(_env("FrozenLake-v1"), GYMNASIUM, 0.7, episodes=1000),
    "Taxi": Task(_env("Taxi-v4"), NEAR_OPTIMUM, 7.53, episodes=500),
    "Blackjack": Task(_env("Blackjack-v1"), OPTIMUM, reference=-0.043, episodes=10_000),
    "bandit_noise": Task(_env("bandit_noise/8"), BSUITE, reference=1, episodes=5000),
    "catch_scale": Task(_env("catch_scale/16"), BSUITE, reference=1000),
    "mountain_car_scale": Task(_env("mountain_car_scale/0"), BSUITE, reference=-0.1, episodes=20),
    "discounting_chain": Task(_env("discounting_chain/2"), BSUITE, reference=1.1),
    "DoorKey-5x5": Task(_env("MiniGrid-DoorKey-5x5-v0"), MINIGRID, reference=0.96, episodes=30),
    "SpaceInvaders": Task(
        _env("MinAtar/SpaceInvaders-v0", max_episode_steps=2500), MINATAR, reference=44, episodes=30
    ),
    # A step takes a thousand times as long as CartPole's.
    "highway": Task(
        _env("highway_env:highway-fast-v0"),
        "always braking",
        reference=20,
        episodes=10,
        steps=3_000,
    ),
}
TASKS = TUNING | HELD_OUT
