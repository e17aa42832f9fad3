"""One run from its config to its results: builds the parts, and hands them to the loop."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from dqn import loop, storage
from dqn.agent import Agent
from dqn.callbacks import Training
from dqn.common import runs, terminal
from dqn.common.errors import UserError, require
from dqn.config import Config
from dqn.envs import reading, start, tasks
from dqn.envs.make import env_factory
from dqn.envs.old_gym import require_new_reset
from dqn.envs.spaces import Interface
from dqn.run import build, results, set_up, video, warm_start, wrapper_statistics
from dqn.run.checkpoints import Checkpoints
from dqn.run.resume import fixed_change, require_effect
from dqn.run.scoring import DEFAULT_CAP, episode_cap, own_global_random
from dqn.tensors import memory


def run(
    config: Config,
    folder: Path,
    preset: str | None,
    quiet: bool = False,
    extra_callbacks: Sequence[Any] = (),
) -> results.Run:
    """Train in `folder`. `preset` words where the settings came from; None resumes that run."""
    resume = preset is None
    config.validate()
    with memory.memory_errors(), contextlib.ExitStack() as stack:
        if resume:
            stack.enter_context(runs.hold(folder))
        stack.enter_context(own_global_random(config.seed))

        # All that can be refused is built before anything is written.
        saved = _checkpoint(config, folder) if resume else None
        policies = []
        if config.init_from and not saved:
            policies = warm_start.read_policies(config.init_from, config.seeds)
        make = env_factory(config.env)
        with make() as env:
            require_new_reset(env)
            interface = _interface(config, env, saved, policies)
            cap = episode_cap(env, config.eval.max_episode_steps)
            task, threshold = tasks.task_of(env), tasks.reward_threshold(env, cap, DEFAULT_CAP)
            normalizers = wrapper_statistics.names_in(env)
        if make.vector and make.vector.fixed_size:
            _take_num_envs(config, make.vector.fixed_size, resume)
        if config.eval.video:
            video.require_picture(config.env)
        agent, device = set_up.agent_on_hardware(
            config, interface, policies, None if resume else make, stack
        )
        with _naming_the_step(agent):
            source = stack.enter_context(contextlib.closing(build.source(config, agent, make)))
        if normalizers:
            known = wrapper_statistics.of_each_seed(source, make, config.num_seeds)[0]
            wrapper_statistics.warn_of_distorted_scores(normalizers, known)

        new_network = partial(set_up.new_network, config, agent.q)
        training = Training(agent, source, folder=folder, new_network=new_network)
        monitor, checkpoints, ending, diagnosis = set_up.add_callbacks(
            config, training, folder, make, cap, task, threshold
        )
        for callback in extra_callbacks:  # They are no setting of the run.
            training.add(callback)
        stack.enter_context(checkpoints.catching_signals())
        if resume:
            if saved:
                _restore(config, training, checkpoints, saved)
            if agent.steps < config.steps and not training.stopped:  # It is unfinished again.
                for seed in config.seeds:
                    results.set_aside(runs.seed_folder(folder, seed), ["result.json"], config.steps)
            runs.write_config(folder, "dqn", asdict(config))
        else:
            stack.enter_context(runs.new_run(folder, "dqn", asdict(config)))
        form = start.describe(getattr(source, "envs", None), config.steps // config.num_envs)
        if not quiet:
            words = _opening(config, agent, preset or "as the run began", form, device, folder)
            print(words, flush=True)
        monitor.open(training, folder, asdict(config), saved["events"] if saved else None, quiet)
        del saved, policies
        if not config.dataset and config.learning_starts >= config.steps:
            message = "steps is within learning_starts, so nothing will be learned"
            warnings.warn(message, stacklevel=1)

        with contextlib.closing(monitor.progress), _naming_the_step(agent):
            loop.train(agent, source, training)
        finished = ending.run
        if config.eval.video and finished.scores:
            seed = min(finished.scores)
            policy = finished.policy(seed, torso=config.network.torso, head=config.network.head)
            video.send(monitor.logs[seed - config.seed], agent.steps, config.env, policy, seed)

    if finished.scores and not quiet:
        summary = results.describe(finished, threshold, cap, config.steps)
        advice = results.next_steps(finished, config.steps)
        print(summary, *diagnosis.lines(), advice, sep="\n", flush=True)
    if training.diverged and not config.allow_divergence:
        raise results.Diverged("; ".join(training.diverged.values()), finished)
    return finished


def _take_num_envs(config: Config, size: int, resume: bool) -> None:
    require(
        size == config.num_envs or not resume,
        f"the vector environment had {config.num_envs} rows, and now has {size}: start a new run",
    )
    config.num_envs = size
    config.validate()


def _checkpoint(config: Config, folder: Path) -> dict[str, Any] | None:
    path = folder / storage.CHECKPOINT
    if not path.exists() and not any(folder.glob("seed-*/policy.pt")):
        return None  # It was killed before its first checkpoint, so it starts again.
    content = storage.load(path, "checkpoint")
    if change := fixed_change(content["config"], asdict(config)):
        raise UserError(f"{path} does not belong with config.yaml: {change}")
    done, episodes = content["agent"]["steps"], int(content["agent"]["episodes"].max())
    require_effect(content["config"], config, done, episodes)
    return content


def _interface(
    config: Config, env: Any, saved: dict[str, Any] | None, policies: list[dict[str, Any]]
) -> Interface:
    """Weights that have learned already must go on reading observations as they did."""
    if saved:
        stored, found = Interface.from_dict(saved["interface"]), Interface.of(env)
        dtypes = {tuple(leaf.path): leaf.dtype for leaf in found.leaves}
        require(
            not stored.mismatch(found)
            and stored.frame_stack == found.frame_stack
            and all(dtypes[tuple(leaf.path)] == leaf.dtype for leaf in stored.leaves),
            "the environment's observations or actions are no longer those of the checkpoint",
        )
        return stored
    if config.init_from and not config.read_as:
        return warm_start.interface_of(config.init_from, policies[0], Interface.of(env))
    has_torso = config.network.torso not in ("auto", "none") or bool(config.network.torso_kwargs)
    return reading.read_interface(env, config.read_as, has_torso, bool(config.network.background))


def _restore(
    config: Config, training: Training, checkpoints: Checkpoints, saved: dict[str, Any]
) -> None:
    checkpoints.restore(saved)
    before = saved["config"]
    if any(
        before.get(key) != getattr(config, key) for key in ("steps", "stop_at_return", "callbacks")
    ):
        training.stop_asked[:] = False  # It is meant to go on.
    training.check_stopped()
    if lost := getattr(training.source, "lost", 0):
        message = f"{lost} of the environments could not be restored, and start a new episode"
        warnings.warn(message, stacklevel=1)


def _opening(
    config: Config, agent: Agent, preset: str, form: str | None, device: str, folder: Path
) -> str:
    first, last = config.seeds[0], config.seeds[-1]
    seeds = f"seed {first}" if first == last else f"seeds {first} to {last}"
    since = f", from step {agent.steps:,}" if agent.steps else ""
    vector = f"  vector: {config.num_envs} environments for each seed, in {form}\n" if form else ""
    return (
        f"{config.env.id}, agent {config.agent}, {seeds}, {config.steps:,} steps{since}\n"
        f"  preset: {preset}\n  observation: {reading.describe(agent.q.interface)}\n"
        f"{vector}  device: {device}\n  folder: {terminal.shown(folder)}"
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
