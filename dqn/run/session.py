"""One run from its config to its results: builds the parts, and hands them to the loop."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqn import loop, storage, video
from dqn.agent import Agent
from dqn.common import runs, terminal
from dqn.common.errors import UserError, require
from dqn.config import Config
from dqn.envs import tasks
from dqn.envs.batch import Envs
from dqn.envs.make import EnvFactory, env_factory
from dqn.envs.old_gym import require_new_reset
from dqn.envs.spaces import Interface
from dqn.envs.vectorised import vector_spec
from dqn.envs.workers import start_envs
from dqn.evaluation import DEFAULT_CAP, Evaluator, episode_cap
from dqn.networks.q_function import QFunction
from dqn.replay.buffer import ReplayBuffer, Transitions
from dqn.run import hardware, memory, results
from dqn.run.checkpoints import CHECKPOINT, Checkpoints
from dqn.run.monitor import Monitor
from dqn.run.resume import fixed_change, require_effect
from dqn.streams import Streams, own_global_random


def run(config: Config, folder: Path, preset: str | None, quiet: bool = False) -> results.Run:
    """Train in `folder`. `preset` words where the settings came from; None resumes that run."""
    resume = preset is None
    config.validate()
    with memory.memory_errors(), contextlib.ExitStack() as stack:
        if resume:
            stack.enter_context(runs.hold(folder))
        stack.enter_context(own_global_random(config.seed))

        # All that can be refused is built before anything is written.
        make = env_factory(config.env)
        with make() as env:
            require_new_reset(env)
            interface = Interface.of(env)
            cap = episode_cap(env, config.eval.max_episode_steps)
            task, threshold = tasks.task_of(env), tasks.reward_threshold(env, cap, DEFAULT_CAP)
            tasks.warn_of_running_statistics(env)
        if config.eval.video:
            video.require_picture(config.env)
        _require_room_for_network(config)
        noisy = config.exploration.rule == "noisy"
        q = QFunction(interface, config.network, config.normalize.observations, noisy, config.seeds)
        work = hardware.work(q, config)
        device = hardware.choose_device(config.device, work, config.capture)
        stack.enter_context(hardware.threads(config.threads, work))
        replay = _make_replay(interface, config, device, None if resume else make)
        agent = Agent(q.to(device), replay, config)
        envs = None
        if not config.dataset:
            envs = stack.enter_context(contextlib.closing(_start_envs(make, agent)))
        evaluator = Evaluator(
            *(make, config.seeds, config.gamma, cap, config.eval.num_envs, config.num_workers),
            clip_rewards=config.normalize.clip_rewards,
            vector_spec=vector_spec(config.env),
        )
        monitor = Monitor(agent, evaluator, folder)
        checkpoints = Checkpoints(folder, agent, envs, monitor, task)
        stack.enter_context(checkpoints.catching_signals())

        marks = None
        if resume:
            marks = _restore(checkpoints)
            if agent.steps < config.steps:  # The run is unfinished again, until it ends again.
                for seed in config.seeds:
                    results.set_aside(runs.seed_folder(folder, seed), ["result.json"], config.steps)
            runs.write_config(folder, "dqn", asdict(config))
        else:
            stack.enter_context(runs.new_run(folder, "dqn", asdict(config)))
        if not quiet:
            print(_opening(agent, preset or "as the run began", device, folder), flush=True)
        monitor.open(marks, quiet)
        if not config.dataset and config.learning_starts >= config.steps:
            warnings.warn(
                "steps is within learning_starts, so nothing will be learned", stacklevel=1
            )

        with contextlib.closing(monitor.progress), _naming_the_step(agent):
            loop.train(agent, envs, monitor, checkpoints)
            checkpoints.save()  # so that `steps=` can extend the run
            scores = None
            if monitor.any_seed_alive:
                scores = checkpoints.interruptible(monitor.evaluate_finally)
        finished = results.save_results(monitor, scores, task)
        if config.eval.video and finished.scores:
            seed = min(finished.scores)
            policy = finished.policy(seed, torso=config.network.torso)
            video.send(monitor.logs[seed - config.seed], agent.steps, config.env, policy, seed)

    if finished.scores and not quiet:
        print(results.describe(finished, threshold, cap), flush=True)
    if monitor.diverged and not config.allow_divergence:
        raise results.Diverged("; ".join(monitor.diverged.values()), finished)
    return finished


def _require_room_for_network(config: Config) -> None:
    """Before it is built: at a container's limit, the system ends a process without a word."""
    weights = config.num_seeds * sum(a * b for a, b in pairwise(config.network.hidden))
    on_cpu = config.device == "cpu" or not (weights > 1e7 and torch.cuda.is_available())
    copies = 5 if on_cpu else 1  # with the target, the gradient and Adam's two moments
    advice = "lower network.hidden or num_seeds"
    memory.require_memory("the network", 4 * copies * weights, torch.device("cpu"), advice)


def _make_replay(
    interface: Interface, config: Config, device: torch.device, make: EnvFactory | None
) -> Transitions:
    if config.dataset:
        from dqn.replay.datasets import read_dataset

        return read_dataset(config, interface, device, make)
    # No more than the run can fill, with a row to spare so that the ring does not wrap.
    capacity = min(config.replay.capacity, config.steps + 2 * config.num_envs)
    size = ReplayBuffer.bytes_needed(interface, config.num_seeds, capacity)
    advice = "lower replay.capacity or num_seeds" + (
        ", or use device=cpu" * (device.type == "cuda")
    )
    memory.require_memory("the replay", size, device, advice)
    shape = (config.num_seeds, config.num_envs)
    return ReplayBuffer(interface, shape, capacity, config.n_step, config.gamma, device)


def _start_envs(make: EnvFactory, agent: Agent) -> Envs:
    config = agent.config
    env_seeds = Streams(config.seeds, "envs").new_seeds(config.num_envs)
    owners = np.repeat(config.seeds, config.num_envs).tolist()
    with _naming_the_step(agent):
        envs = start_envs(make, agent.q.interface, env_seeds, owners, config.num_workers)
    agent.begin_episodes(envs.observation, np.ones(len(owners), bool))
    return envs


def _restore(checkpoints: Checkpoints) -> Any:
    """Load the checkpoint, and return how far each TensorBoard log had got by then."""
    folder, agent = checkpoints.folder, checkpoints.agent
    path = folder / CHECKPOINT
    if not path.exists() and not any(folder.glob("seed-*/policy.pt")):
        return None  # It was killed before its first checkpoint, so it starts again.
    content = storage.load(path, "checkpoint")
    if change := fixed_change(content["config"], asdict(agent.config)):
        raise UserError(f"{path} does not belong with config.yaml: {change}")
    require(
        content["interface"] == asdict(agent.q.interface),
        f"the environment's observations or actions are no longer those of {path}",
    )
    done, episodes = content["agent"]["steps"], int(content["agent"]["episodes"].max())
    require_effect(content["config"], agent.config, done, episodes)
    if lost := checkpoints.restore(content):
        warnings.warn(
            f"{lost} of the environments could not be restored, and start a new episode",
            stacklevel=1,
        )
    return content["events"]


def _opening(agent: Agent, preset: str, device: torch.device, folder: Path) -> str:
    config = agent.config
    seeds = (
        f"seed {config.seed}"
        if config.num_seeds == 1
        else f"seeds {config.seed} to {config.seeds[-1]}"
    )
    start = f", from step {agent.steps:,}" if agent.steps else ""
    return (
        f"{config.env.id}, agent {config.agent}, {seeds}, {config.steps:,} steps{start}\n"
        f"  preset: {preset}\n  device: {hardware.device_name(device)}\n"
        f"  folder: {terminal.shown(folder)}"
    )


@contextlib.contextmanager
def _naming_the_step(agent: Agent) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        error.args = (f"at step {agent.steps:,}, {error}",)
        raise
    except Exception as error:
        error.add_note(f"At step {agent.steps:,}.")
        raise
