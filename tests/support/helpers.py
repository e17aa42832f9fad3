import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from toy_envs import Cue, Masked

from dqn.agent import Agent
from dqn.common.cli import typed
from dqn.config import Config
from dqn.envs.batch import EnvBatch
from dqn.envs.config import EnvConfig
from dqn.envs.spaces import Interface
from dqn.networks.q_function import QFunction
from dqn.replay.buffer import ReplayBuffer

ROOT = Path(__file__).parents[2]
ENVIRON = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(Path(__file__).parent)])}
# A run that takes a few hundredths of a second, and learns nothing.
BRIEF = {
    "steps": 800,
    "num_envs": 4,
    "steps_per_update": 8,
    "learning_starts": 80,
    "batch_size": 16,
    "eval.episodes": 2,
    "eval.times": 1,
    "log_every_steps": 80,
}
BRIEF_ARGS = [f"{key}={value}" for key, value in BRIEF.items()]


cartpole = partial(gym.make, "CartPole-v1")


def mixed():
    space = spaces.Dict(
        image=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        id=spaces.Discrete(3),
        x=spaces.Box(0, 1, (2,)),
    )
    space.seed(0)
    return Cue(space, [space.sample(), space.sample()])


# Between them, every part that an update can run.
AGENT_CASES = {
    "default": (cartpole, {}),
    "masked": (Masked, {"n_step": 1, "target_sync.mode": "polyak", "loss": "huber"}),
    "mixed": (mixed, {"optimizer.name": "rmsprop", "replay.enabled": False}),
    "rainbow": (
        cartpole,
        {
            "network": {"head": "categorical", "dueling": True},
            "replay.sampler": "prioritized",
            "exploration.rule": "noisy",
        },
    ),
    "pixels": (
        mixed,
        {"network": {"background": "mean", "head": "quantile", "activation": "relu"}},
    ),
    "rates by episodes": (cartpole, {"lr.decay_episodes": 100, "network.hidden": [256, 256]}),
    "implicit": (
        Masked,
        {"network.head": "implicit", "target_rule": "munchausen", "cql_weight": 1},
    ),
}


def command(*arguments, cwd, module="dqn.train", **options):
    line = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, env=ENVIRON, capture_output=True, text=True, **options)


def make_config(**settings):
    config = OmegaConf.create(
        asdict(Config(env=EnvConfig("toy"), agent="toy", cut_at_exploration=False))
    )
    for key, value in settings.items():
        OmegaConf.update(config, key, value)
    return typed(config, Config)


def make_agent(make_env, device="cpu", **settings):
    """An agent and its environments, outside any run."""
    config = make_config(**settings)
    interface = Interface.of(make_env())
    noisy = config.exploration.rule == "noisy"
    q = QFunction(interface, config.network, config.normalize.observations, noisy, config.seeds)
    shape, device = (config.num_seeds, config.num_envs), torch.device(device)
    replay = ReplayBuffer(
        interface, shape, config.replay.capacity, config.n_step, config.gamma, device
    )
    agent = Agent(q.to(device), replay, config)
    rows = range(shape[0] * shape[1])
    envs = EnvBatch(make_env, interface, rows, rows)
    agent.begin_episodes(envs.observation, np.ones(len(rows), bool))
    return agent, envs


def play(agent, envs, steps):
    for _ in range(steps):
        actions = agent.act(envs.observation)
        agent.remember(actions, envs.step(actions))


def sample(agent, progress=0):
    return agent.sampler.batch(*map(torch.from_numpy, agent.sampler.draw(progress)))


def stored(agent):
    """Every transition in the replay, in the order of its places."""
    return agent.replay.batch(torch.arange(agent.replay.size).expand(agent.config.num_seeds, -1))


def weights(folder, seed=0):
    content = torch.load(Path(folder, f"seed-{seed}", "policy.pt"), weights_only=True)
    return torch.cat([tensor.flatten().double() for tensor in content["weights"].values()])


def events(folder, seed=0):
    for path in sorted(Path(folder, f"seed-{seed}").glob("events.out.*")):
        yield from LegacyEventFileLoader(str(path)).Load()


def scalars(folder, seed=0):
    """Tag -> every (step, value) in the files, with no purging."""
    points = defaultdict(list)
    for event in events(folder, seed):
        for value in event.summary.value:
            if value.HasField("simple_value"):
                points[value.tag].append((event.step, value.simple_value))
    return dict(points)


def curves(folder, seed=0):
    return {tag: points for tag, points in scalars(folder, seed).items() if "time/" not in tag}
