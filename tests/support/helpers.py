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
import warm_python
from gymnasium import spaces
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from toy_envs import Cue, Masked

from dqn.common.cli import typed
from dqn.config import Config
from dqn.envs.config import EnvConfig
from dqn.envs.reading import read_interface
from dqn.run import build
from dqn.tensors.rng import TensorRng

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


class Crash(Exception):
    pass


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
    """With `options` for subprocess.run, or a script of a test's own, Python starts afresh."""
    line = [sys.executable, "-m", module, *map(str, arguments)]
    if module.startswith("dqn.") and not options:
        return warm_python.run(line[1:], cwd, ENVIRON)
    return subprocess.run(line, cwd=cwd, env=ENVIRON, capture_output=True, text=True, **options)


def make_config(**settings):
    config = OmegaConf.create(
        asdict(Config(env=EnvConfig("toy"), agent="toy", cut_at_exploration=False))
    )
    for key, value in settings.items():
        OmegaConf.update(config, key, value)
    return typed(config, Config)


def make_agent(make_env, device="cpu", **settings):
    """An agent and its source, outside any run."""
    config, device = make_config(**settings), torch.device(device)
    interface = read_interface(make_env(), config.read_as)
    noisy = config.exploration.rule == "noisy"
    q = build.q_function(
        interface, config.network, config.normalize.observations, noisy, config.seeds
    )
    replay = build.replay(config, interface, device)
    agent = build.agent(config, q.to(device), replay, bool(config.capture))
    return agent, build.source(config, agent, make_env)


def play(agent, source, steps):
    for _ in range(steps):
        source.collect(agent.act)


def learned(case, device, capture, updates=12):
    make, options = AGENT_CASES[case]
    options = {**options, "capture": capture, "optimizer.eps": 1e-3, "lr.start": 1e-3}
    agent, source = make_agent(make, device, num_seeds=2, **options)
    play(agent, source, 30)
    for _ in range(updates):
        agent.steps += 4000  # so that the rate and the importance weights change
        agent.update()
    play(agent, source, 1)
    agent.q.network.set_noise(None)
    return (
        agent.q.state_dict(),
        agent.metrics,
        agent.q.on_host(source.envs.observation, agent._forward),
    )


def sample(agent, progress=0):
    sampler = agent.learner.sampler
    batch = sampler.batch(*map(torch.from_numpy, sampler.draw(progress)))
    return batch._replace(rng=TensorRng(torch.tensor(agent.seeds), torch.zeros(())))


def stored(agent):
    """Every transition in the replay, in the order of its places."""
    replay = agent.learner.sampler.replay
    return replay.batch(torch.arange(replay.size).expand(len(agent.seeds), -1))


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
