"""`python -m dqn.evaluate run=RUN`: a saved run's score on fresh episodes, and a video of it.

Libraries are imported where they are used, so that --help and a typo need not wait for them.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig

from dqn.common import cli, names, runs, terminal
from dqn.common.errors import UserError, require, require_choice, require_range
from dqn.config import Config, EvalConfig
from dqn.envs.config import EnvConfig

FORMAT = 1  # of evaluation.json

Evaluation = dict[str, Any]


@dataclass
class EvaluateConfig:
    run: str = ""  # a run's folder, a seed's folder, or a policy file
    episodes: int = 100
    seed: int = 0  # another gives other episodes
    epsilon: float | None = None  # the chance of a random action; by default the run's own
    video: bool = False
    video_format: str = "mp4"  # or gif
    video_steps: int = 1000  # A longer episode is cut here.
    out: str | None = None  # by default beside each policy
    torso: str | None = None  # your own, as module:name
    head: str | None = None
    env: EnvConfig = field(default_factory=lambda: EnvConfig(id=""))  # changes to the run's own
    factory: str | None = None  # module:function, for an environment that has no id
    max_episode_steps: int | None = None  # by default the run's own
    num_workers: int = 0  # processes that step the environments

    def validate(self) -> None:
        require(self.run, "name the run to evaluate, as run=FOLDER")
        require(not (self.factory and self.env.id), "give env= or factory=, not both")
        require(not self.env.vector, "env.vector is for training: scores are from the plain form")
        for key in ("episodes", "video_steps", "max_episode_steps"):
            require_range(key, getattr(self, key), 1)
        require_range("seed", self.seed, 0)
        require_range("num_workers", self.num_workers, 0)
        require_range("epsilon", self.epsilon, 0, 1)
        require_choice("video_format", self.video_format, ("mp4", "gif"))


ConfigStore.instance().store("evaluate_schema", EvaluateConfig)


def evaluate(run: str | os.PathLike, **options: Any) -> list[Evaluation]:
    """Each seed's evaluation.json. `options` are the command's keys, or the objects they name."""
    if isinstance(options.get("env"), str):
        options["env"] = {"id": options["env"]}
    for key, value in options.items():
        if isinstance(value, os.PathLike):
            options[key] = os.fspath(value)
        elif callable(value):
            options[key] = names.name_of(value)
    config = cli.typed({"run": os.fspath(run), **options}, EvaluateConfig)
    config.validate()
    return [evaluation for _, evaluation in _evaluations(config)]


def _evaluations(
    config: EvaluateConfig, say: Callable[[str], None] = lambda line: None
) -> Iterator[tuple[list[Path], Evaluation]]:
    """Each seed's evaluation, with the files written for it."""
    from dqn.envs.make import env_factory
    from dqn.envs.old_gym import require_new_reset
    from dqn.envs.spaces import Interface
    from dqn.report import intervals
    from dqn.run import video, wrapper_statistics
    from dqn.run.policy import beside, load, policy_files
    from dqn.run.scoring import Evaluator, episode_cap
    from dqn.tensors.rng import Rng

    for file in policy_files(config.run):
        policy = load(file, config.torso, config.head)
        seed, env_config, trained = _as_trained(file, config)
        make = env_factory(env_config)
        with make() as env:
            require_new_reset(env)
            mismatch = policy.interface.mismatch(Interface.of(env))
            require(not mismatch, f"the policy does not fit {env_config.id}: {mismatch}")
            cap = episode_cap(env, config.max_episode_steps or trained.max_episode_steps)
            normalizers, [known] = wrapper_statistics.names_in(env), policy.q.wrapper_statistics
            wrapper_statistics.warn_of_distorted_scores(normalizers, known)
        # Occasion 0 holds the episodes behind result.json.
        rng, again = (Rng([seed], "final_evaluation", 1 + config.seed) for _ in range(2))

        kind = file.stem.removeprefix("policy") if file.stem.startswith("policy.") else ""  # .best
        written = [beside(file, f"evaluation{kind}.json", config.out)]
        if config.video:  # first, as it may be refused
            written.append(beside(file, f"video{kind}.{config.video_format}", config.out))
            steps = min(config.video_steps, cap or config.video_steps)
            video.save(written[-1], env_config, policy, again.new_seeds()[0], steps)

        epsilon = trained.epsilon if config.epsilon is None else config.epsilon
        evaluator = Evaluator(
            make, [seed], 1.0, cap, trained.num_envs, config.num_workers, epsilon, say=say
        )
        scores = evaluator(policy.q, config.episodes, rng)
        returns = scores.returns[0]
        _, low, high = intervals.bootstrap(intervals.mean, [returns])
        evaluation = {
            "format": FORMAT,
            "env": asdict(env_config),
            "seed": seed,
            "trained_steps": _trained_steps(file),
            "evaluation_seed": config.seed,
            "epsilon": epsilon,
            "episodes": config.episodes,
            "return_mean": float(returns.mean()),
            "return_interval": [float(low), float(high)] if len(returns) > 1 else None,
            "return_std": float(returns.std()),
            "length_mean": float(scores.lengths.mean()),
            "episodes_capped": int(scores.capped.sum()),
            "max_episode_steps": cap,
            **{f"{key}_mean": float(values.mean()) for key, values in scores.info.items()},
            "returns": returns.tolist(),
        }
        with runs.atomic_write(written[0]) as stream:
            stream.write(json.dumps(evaluation, indent=2).encode() + b"\n")
        yield written, evaluation


def _trained_steps(file: Path) -> int | None:
    """Which policy of a run this is, as the run may be extended later."""
    try:
        result = json.loads(file.with_name("result.json").read_bytes())
        return result["best_step" if file.stem.endswith(".best") else "steps"]
    except (OSError, ValueError, KeyError):
        return None


def _as_trained(file: Path, config: EvaluateConfig) -> tuple[int, EnvConfig, EvalConfig]:
    """A policy's seed, its environment with the command's changes, and how training scored it."""
    folder, given = file.resolve().parent, config.env
    seed = re.fullmatch(r"seed-(\d+)", folder.name)
    trained = Config(env=EnvConfig(id=""))
    if seed and (folder.parent / "config.yaml").exists():
        stored = runs.read_config(folder.parent, "dqn")
        try:  # not through OmegaConf, which would evaluate any ${...} in a stranger's file
            trained = Config(env=EnvConfig(**stored["env"]), eval=EvalConfig(**stored["eval"]))
        except (KeyError, TypeError):
            raise UserError(f"{folder.parent / 'config.yaml'} is damaged") from None
    env = trained.env
    env = EnvConfig(
        given.id or env.id,
        env.kwargs | given.kwargs,
        given.wrappers or env.wrappers,
        preprocessing=given.preprocessing or env.preprocessing,
    )
    if config.factory:
        env = replace(env, id=names.name_of(names.resolve("factory", config.factory)))
    require(env.id, f"{file} is not in a run's folder: name its environment, as env=CartPole-v1")
    # An id of module:name with no version is how a function passed to dqn.fit is recorded.
    require(
        given.id or names.was_passed(env.id) or not re.fullmatch(r"[\w.]+:[\w.<>]+", env.id),
        f"the run names its environment as {env.id}: pass factory=module:function if that is a "
        f"function or a class, or env={env.id} if it is a Gymnasium id",
    )
    return int(seed[1]) if seed else 0, env, trained.eval


def job(composed: DictConfig) -> None:
    config = cli.typed(composed, EvaluateConfig)
    config.validate()
    with cli.importing_for_good():
        import torch

        from dqn.envs.restore import seed_global_random

    torch.set_num_threads(1)  # The batches are too small to share out.
    seed_global_random(config.seed)
    means: list[float] = []
    files: list[Path] = []
    for written, each in _evaluations(config, lambda line: print(line, flush=True)):
        if not means:
            how = terminal.kind_of_episodes(each["epsilon"])
            print(f"{each['env']['id']}, mean return over {config.episodes:,} fresh {how}:")
        line = _with_interval(each["return_mean"], each["return_interval"])
        if each["episodes_capped"]:
            line += f"; {each['episodes_capped']} were cut at {each['max_episode_steps']:,} steps"
        print(f"  seed {each['seed']}: {line}", flush=True)
        means.append(each["return_mean"])
        files += written
    if len(means) > 1:
        print(f"Interquartile mean of {len(means)} seeds: {_over_seeds(means)}")
    print("Wrote:", *map(terminal.shown, files), sep="\n  ")


def _over_seeds(means: list[float]) -> str:
    import numpy as np

    from dqn.report import intervals

    strata = [np.array(means)]
    iqm, *ends = intervals.bootstrap(intervals.iqm, strata)
    if intervals.enough_seeds(strata):
        return _with_interval(iqm, ends)
    return f"{iqm:.5g} (too few seeds for an interval)"


def _with_interval(value: float, ends: list[float] | None) -> str:
    return f"{value:.5g}" + (" (95% interval {:.5g} to {:.5g})".format(*ends) if ends else "")


if __name__ == "__main__":
    # Hydra would take env= for a choice among the presets in conf/env/, which are for training.
    sys.argv = [re.sub(r"^env=", "env.id=", argument) for argument in sys.argv]
    cli.run_command("evaluate", job)
