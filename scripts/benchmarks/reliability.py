"""How many seeds reach Gymnasium's threshold. Settings were chosen on seeds from 1000 up."""

import tempfile
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import dqn
from dqn.common.cli import CONF

SEEDS = {"CartPole-v1": 100, "Acrobot-v1": 20, "MountainCar-v0": 20, "LunarLander-v3": 20}
PAPERS_AGENTS = sorted(
    {path.stem for path in (CONF / "agent").glob("*.yaml")}
    - {"default", "cql", "nature", "recurrent", "r2d2", "bootstrapped", "pqn"}
)


def scaled_observations() -> gym.Env:
    space = gym.spaces.Box(-np.inf, np.inf, (4,))
    return gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"), lambda x: 1000 * x + 5000, space
    )


def scaled_rewards(factor: float) -> gym.Env:
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda r: factor * float(r))


def count(name: str, env: Any, num_seeds: int = 10, unit: float = 1, **settings: Any) -> None:
    settings["eval.times"] = 1
    threshold = gym.spec(env if isinstance(env, str) else "CartPole-v1").reward_threshold
    with tempfile.TemporaryDirectory() as folder:
        run = dqn.fit(env, folder=folder, quiet=True, num_seeds=num_seeds, **settings)
    scores = np.array(list(run.scores.values())) / unit
    solved = sum(scores >= threshold)
    lowest = f"{scores.min():.0f}, by seed {list(run.scores)[scores.argmin()]}"
    print(f"{name}: {solved} of {num_seeds} solved; lowest {lowest}", flush=True)


def presets() -> None:
    for env, num_seeds in SEEDS.items():
        count(env, env, num_seeds)


def units() -> None:
    count("no preset, observations x 1000 + 5000", scaled_observations)
    for factor in (1000, 0.001):
        count(f"no preset, rewards x {factor}", partial(scaled_rewards, factor), unit=factor)


def agents() -> None:
    for agent in PAPERS_AGENTS:
        count(agent, "CartPole-v1", agent=agent)
