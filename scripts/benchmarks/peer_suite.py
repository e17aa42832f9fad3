"""One seed of a Stable-Baselines3 agent, with its default settings, on a task of the suite."""

import json
import sys
import time

import gymnasium as gym
import stable_baselines3
import torch

from benchmarks.suite_tasks import TASKS, Task


def as_vector(task: Task) -> gym.Env:
    """Its CNN is too large for these images, and it cannot read MiniGrid's mission."""
    env = task.make()
    if isinstance(env.observation_space, gym.spaces.Dict):
        env = gym.wrappers.FilterObservation(env, ["image", "direction"])
    return gym.wrappers.FlattenObservation(env)


def main(algorithm: str, name: str, seed: int) -> dict[str, float]:
    torch.set_num_threads(1)
    task, began = TASKS[name], time.process_time()
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", as_vector(task), seed=seed)
    model.learn(task.steps)
    seconds = time.process_time() - began
    score = task.score(lambda x: model.predict(x, deterministic=True)[0].item(), as_vector(task))
    return {"score": score, "seconds": seconds}


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
