"""Sets up what a run has besides its algorithm: its hardware, and the callbacks that serve it."""

import contextlib
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from dqn.agent import Agent
from dqn.callbacks import Training
from dqn.common import parts
from dqn.config import Config
from dqn.envs.make import EnvFactory
from dqn.envs.spaces import Interface
from dqn.envs.vectorised import vector_spec
from dqn.networks.q_function import QFunction
from dqn.run import build, hardware, results, warm_start
from dqn.run.checkpoints import Checkpoints
from dqn.run.diagnosis import Diagnosis
from dqn.run.divergence import Divergence
from dqn.run.evaluations import Evaluations, KeepBest, StopAtReturn
from dqn.run.monitor import Monitor
from dqn.run.scoring import Evaluator
from dqn.tensors import memory
from dqn.tensors.per_seed import view_of


def agent_on_hardware(
    config: Config,
    interface: Interface,
    policies: list[dict[str, Any]],
    make: EnvFactory | None,
    stack: contextlib.ExitStack,
) -> tuple[Agent, str]:
    """Returns words for where it runs too."""
    _require_room_for_network(config)
    q = _q_function(config, interface, config.seeds)
    if policies:
        warm_start.load_weights(str(config.init_from), policies, q, config.network)
    work = hardware.work(q, config.batch_size)
    device = hardware.choose_device(config.device, work, config.capture)
    stack.enter_context(hardware.threads(config.threads, work))
    stack.enter_context(hardware.repeatable(device))
    capture, words = config.capture, hardware.device_name(device)
    if capture is None and device.type == "cpu":
        steps = config.steps - (0 if config.dataset else config.learning_starts)
        updates, is_recurrent = steps / config.steps_per_update, bool(config.network.core)
        capture = hardware.repays_capture(updates, config.num_seeds, work, is_recurrent)
        words += "" if capture else ", in plain PyTorch, as the run is too short to repay capturing"
    replay = build.replay(config, interface, device, make)
    agent = build.agent(config, q.to(device), replay, bool(capture))
    agent.is_pretrained = bool(config.init_from)
    if policies:
        agent.learner.scaling.start_from(q.reward_scale[:, 0].cpu().numpy().copy())
    return agent, words


def _q_function(config: Config, interface: Interface, seeds: list[int]) -> QFunction:
    return build.q_function(interface, seeds=seeds, **_policy_settings(config))


def _policy_settings(config: Config) -> dict[str, Any]:
    standardize, noisy = config.normalize.observations, config.exploration.rule == "noisy"
    return {"network": config.network, "standardize": standardize, "noisy": noisy}


def new_network(config: Config, q: QFunction, seed: int) -> torch.nn.Module:
    return view_of(_q_function(config, q.interface, [seed]).network.to(q.device), 0)


def _require_room_for_network(config: Config) -> None:
    """Before it is built: at a container's limit, the system ends a process without a word."""
    weights = config.num_seeds * sum(a * b for a, b in pairwise(config.network.hidden))
    on_cpu = config.device == "cpu" or not (weights > 1e7 and torch.cuda.is_available())
    copies = 5 if on_cpu else 1  # with the target, the gradient and Adam's two moments
    advice = "lower network.hidden or num_seeds"
    memory.require_memory("the network", 4 * copies * weights, torch.device("cpu"), advice)


def add_callbacks(
    config: Config,
    training: Training,
    folder: Path,
    make: EnvFactory,
    cap: int | None,
    task: dict[str, Any],
    threshold: float | None,
) -> tuple[Monitor, Checkpoints, results.Results, Diagnosis]:
    log_period = config.log_every_steps or min(max(config.steps // 100, 1), 10_000)
    monitor = Monitor(config.seeds, log_period, config.log_info, Divergence(config.gamma))
    interface = asdict(training.agent.q.interface)
    checkpoints = Checkpoints(
        *(
            training,
            monitor,
            folder,
            {"config": asdict(config), "task": task, "interface": interface},
        ),
        every_steps=config.checkpoint_every,
        every_seconds=config.checkpoint_every_seconds,
    )
    evaluator = Evaluator(
        *(make, config.seeds, config.gamma, cap, config.eval.num_envs, config.num_workers),
        epsilon=config.eval.epsilon,
        clip_rewards=config.normalize.clip_rewards,
        vector_spec=vector_spec(config.env),
        log_info=config.log_info,
        say=lambda line: monitor.progress.say(line),
    )
    evaluations = Evaluations(
        evaluator,
        period=-(-config.steps // config.eval.times),
        curve_episodes=config.eval.curve_episodes,
        final_episodes=config.eval.episodes,
        interruptible=checkpoints.interruptible,
    )
    policy = {**_policy_settings(config), "network": asdict(config.network), "interface": interface}
    best = KeepBest(folder, evaluations, policy) if config.keep_best else None
    about = {"env": config.env.id, "task": task, "agent": config.agent}
    ending = results.Results(folder, about, policy, monitor, evaluations, best)
    stop = None if config.stop_at_return is None else StopAtReturn(config.stop_at_return)
    diagnosis = Diagnosis(monitor, evaluations, threshold)

    users = [parts.resolve("callbacks", entry) for entry in config.callbacks]
    # At the end they run backwards: the checkpoint, the final score, the files, the users'.
    for callback in (*users, ending, best, stop, monitor, diagnosis, evaluations, checkpoints):
        if callback is not None:
            training.add(callback)
    return monitor, checkpoints, ending, diagnosis
