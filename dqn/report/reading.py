"""Finds the runs under a folder, and reads what became of each of their seeds."""

import json
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from dqn.common import migrations, runs
from dqn.common.errors import UserError, require
from dqn.common.events import read_scalars
from dqn.common.sweeps import ERROR_FILE

TRAINING_RETURN, GREEDY_RETURN = "episode/return", "eval/return"
CLOCK = "time/seconds"
NEVER_ENDS, NOT_REACHED, PRUNED = "never ends", "not reached", "pruned"
FAILURES = ("diverged", NEVER_ENDS, NOT_REACHED, "failed")
AS_PLANNED = ("finished", PRUNED)
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError)


@dataclass
class Seed:
    """One seed of a run; or a whole job, where it left no word of its seeds."""

    folder: Path
    status: str  # finished, one of FAILURES, pruned, unfinished, unreadable, unscored or repeated
    cause: str = ""
    number: int | None = None
    command: str = ""  # dqn or tabular
    config: dict[str, Any] = field(default_factory=dict)  # under dotted keys
    origin: dict[str, Any] = field(default_factory=dict)  # its folder and commit, for by=
    files: dict[str, str] = field(default_factory=dict)  # a digest for each key that names one
    result: dict[str, Any] = field(default_factory=dict)
    written: float = 0.0  # when result.json was
    scalars: dict[str, dict[int, float]] = field(default_factory=dict)
    env: str = ""
    setting: str = ""
    score: float | None = None  # None if the statistics leave it out

    @property
    def has_failed(self) -> bool:
        return self.status in FAILURES

    @property
    def may_stop_early(self) -> bool:
        return self.config.get("stop_at_return") is not None or bool(self.config.get("callbacks"))


def read_seeds(folders: list[Path], tags: Collection[str]) -> list[Seed]:
    seeds: list[Seed] = []
    seen: set[Path] = set()
    for root in folders:
        for run in _run_folders(root, seen):
            first_level = run.relative_to(root).parts[:1] if len(folders) == 1 else ()
            seeds += _read_run(run, first_level[0] if first_level else str(root), tags)
    require(seeds, f"there are no runs under {' or '.join(map(str, folders))}")
    return seeds


def _run_folders(root: Path, seen: set[Path]) -> Iterator[Path]:
    for name, inner, files in os.walk(root, followlinks=True):
        folder = Path(name)
        is_new = folder.resolve() not in seen  # Links may lead to a run twice, or in a circle.
        seen.add(folder.resolve())
        inner[:] = sorted(each for each in inner if is_new and not each.startswith("."))
        if is_new and ("config.yaml" in files or ERROR_FILE in files or _has_results(folder)):
            yield folder


def _has_results(run: Path) -> bool:
    return any(run.glob("seed-*/result.json"))


def _read_run(run: Path, group: str, tags: Collection[str]) -> list[Seed]:
    """Another program's config.yaml gives no seeds."""
    job = Seed(run, "unfinished", "no result.json: it is running, or was stopped")
    try:
        if (run / ERROR_FILE).exists():
            cause = (run / ERROR_FILE).read_text("utf-8", "replace").strip().partition("\n")[0]
            job = Seed(run, "failed", cause)
            if not (run / "config.yaml").exists():
                return [job]
        # The loader in C, as the one in Python would take most of a large report's time.
        config = yaml.load((run / "config.yaml").read_bytes(), yaml.CSafeLoader)
        if not (isinstance(config, dict) and "about" in config) and not _has_results(run):
            return [job] if job.status == "failed" else []
        about = config.pop("about")
        runs.require_format(run / "config.yaml", about["format"], runs.CONFIG_FORMAT)
        config = migrations.config(config) if about["command"] == "dqn" else config
        job.command, job.config = about["command"], runs.flatten(config)
        job.origin = {"folder": group, "commit": about.get("git_commit")}
        job.files = dict(about.get("files", {}))
        numbers = range(config["seed"], config["seed"] + config["num_seeds"])
    except _DAMAGE as error:
        return [Seed(run, "unreadable", _damage("config.yaml", error))]
    seeds = [replace(job, folder=runs.seed_folder(run, n), number=n) for n in numbers]
    for seed in seeds:
        if (seed.folder / "result.json").exists():
            _read_result(seed, tags)
    if job.status == "failed" and all(seed.status in AS_PLANNED for seed in seeds):
        seeds.append(Seed(run, job.status, job.cause))
    return seeds


def _read_result(seed: Seed, tags: Collection[str]) -> None:
    path = seed.folder / "result.json"
    try:
        result = json.loads(path.read_bytes())
        runs.require_format(path, result["format"], runs.RESULT_FORMAT)
        scalars = read_scalars(seed.folder, tags)
        if _is_being_extended(seed, result, max(scalars.get(CLOCK, [0]))):
            return
        seed.status, seed.cause = str(result["status"]), str(result.get("error", ""))
        seed.result, seed.written, seed.scalars = result, path.stat().st_mtime, scalars
    except _DAMAGE as error:
        seed.status, seed.cause = "unreadable", _damage(path.name, error)


def _is_being_extended(seed: Seed, result: dict[str, Any], logged_steps: int) -> bool:
    """Such a run still has the result of its former length."""
    if seed.command != "dqn" or result["status"] != "finished":
        return False
    is_short = result["steps"] < seed.config["steps"]
    return is_short and (not seed.may_stop_early or logged_steps > result["steps"])


def _damage(name: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot read {Path(error.filename or name).name}: {error.strerror}"
    return str(error) if isinstance(error, UserError) else f"{name} is damaged"
