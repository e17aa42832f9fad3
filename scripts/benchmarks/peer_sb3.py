"""One seed of Stable-Baselines3's DQN. Takes a job as JSON, and prints its figures as JSON."""

import json
import sys
import time
from functools import partial
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class MinAtarTorso(BaseFeaturesExtractor):
    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, features_dim=16 * 8 * 8)
        self.convolution = nn.Conv2d(space.shape[-1], 16, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.convolution(x.permute(0, 3, 1, 2)).relu().flatten(1)


def make_env(env_id: str) -> gym.Env:
    if env_id.startswith("ALE/"):  # the same wrappers as ours, so that only the learner differs
        game = gym.make(f"ale_py:{env_id}", frameskip=1, obs_type="grayscale")
        frames = gym.wrappers.AtariPreprocessing(game, noop_max=0)
        return gym.wrappers.FrameStackObservation(frames, 4)
    if env_id.startswith("MinAtar/") and env_id not in gym.registry:
        from minatar.gym import register_envs

        register_envs()
    return gym.make(env_id)


def main(
    env: str, seed: int, steps: int, num_envs: int, warm_steps: int, score: bool, **settings: Any
) -> dict[str, Any]:
    if env.startswith("MinAtar/"):
        settings["policy_kwargs"]["features_extractor_class"] = MinAtarTorso
    envs = make_vec_env(partial(make_env, env), num_envs, seed)
    model = DQN("CnnPolicy" if env.startswith("ALE/") else "MlpPolicy", envs, seed=seed, **settings)
    began = 0.0

    def start_the_clock(*_: Any) -> bool:
        nonlocal began
        if model.num_timesteps <= warm_steps:
            began = time.perf_counter()
        return True

    model.learn(steps, start_the_clock)
    figures: dict[str, Any] = {
        "seconds_a_step": (time.perf_counter() - began) / (steps - warm_steps)
    }
    if score:  # Side by side, as ours are, so that scoring costs the peer no more than it must.
        envs = make_vec_env(env, n_envs=50, seed=10_000 + 50 * seed)
        figures["scores"] = [evaluate_policy(model, envs, n_eval_episodes=100)[0]]
    return figures


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
