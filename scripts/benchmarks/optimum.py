"""The exact value of DQN's final policy beside the optimum that `tabular` computes."""

import tempfile
from typing import Any

import gymnasium as gym
import numpy as np

import dqn
import tabular

ENVS = ("FrozenLake-v1", "CliffWalking-v1", "Taxi-v4")
GAMMA = 0.99


def shortfalls(env_id: str, **settings: Any) -> np.ndarray:
    """For each seed, the share of the optimal value that its greedy policy misses."""
    model, env = tabular.model_of(env_id), gym.make(env_id).unwrapped
    states = np.arange(model.n_states)
    masks = [env.action_mask(state) for state in states] if hasattr(env, "action_mask") else None
    with tempfile.TemporaryDirectory() as folder:
        run = dqn.fit(env_id, folder=folder, quiet=True, gamma=GAMMA, **settings)
        policies = [run.policy(seed).act(states, mask=masks) for seed in run.scores]
    best = tabular.start_value(model, GAMMA, tabular.value_iteration(model, GAMMA).policy)
    values = [tabular.start_value(model, GAMMA, np.eye(model.n_actions)[p]) for p in policies]
    return (best - np.array(values)) / abs(best)


def main() -> None:
    for env_id in ENVS:
        missed = shortfalls(env_id, num_seeds=10, eval={"times": 1, "episodes": 1})
        print(
            f"{env_id}: {sum(missed <= 0.05)} of 10 within 5%; the worst misses {missed.max():.1%}"
        )
