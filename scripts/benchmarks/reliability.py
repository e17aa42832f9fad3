"""How many seeds solve CartPole-v1: with the preset, and without it in other units."""

import tempfile
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import dqn

THRESHOLD = 475


def scaled_observations() -> gym.Env:
    space = gym.spaces.Box(-np.inf, np.inf, (4,))
    return gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"), lambda x: 1000 * x + 5000, space
    )


def scaled_rewards(factor: float) -> gym.Env:
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda r: factor * float(r))


def count(name: str, env: Any, num_seeds: int = 10, unit: float = 1, **settings: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = dqn.fit(env, folder=folder, quiet=True, num_seeds=num_seeds, **settings)
    scores = np.array(list(run.scores.values())) / unit
    solved = sum(scores >= THRESHOLD)
    print(f"{name}: {solved} of {num_seeds} solved; lowest {scores.min():.0f}", flush=True)


def main() -> None:
    once: dict[str, Any] = {"eval.times": 1}
    count("the preset", "CartPole-v1", 40, **once)
    count("no preset, observations x 1000 + 5000", scaled_observations, **once)
    for factor in (1000, 0.001):
        count(
            f"no preset, rewards x {factor}", partial(scaled_rewards, factor), unit=factor, **once
        )
