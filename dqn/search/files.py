"""What a search writes beside its trials: its own description, and the best setting as an agent."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from optuna.trial import FrozenTrial

from dqn.common import runs, sweeps
from dqn.common.errors import UserError, require
from dqn.common.files import read_text
from dqn.search.space import Space

STUDY_FILE, RESULTS_FILE, RESULTS_FORMAT = "study.db", "optimization_results.yaml", 1
# These say where and how an agent is run and scored, and are no part of it.
_NOT_THE_AGENT = (
    *("hydra", "agent", "env", "dataset", "seed", "num_seeds", "eval", "eval_episodes"),
    *("log_every_steps", "log_points", "plot", "workers", *sweeps.OPERATIONAL),
)


def holds_runs(folder: Path) -> bool:
    return any(folder.rglob("config.yaml"))


def describe_search(folder: Path, space: Space) -> None:
    """Trials of another search would mislead this one, so a folder that has any is refused."""
    texts = [*space.fixed, *(space.agents if len(space.agents) == 1 else ())]
    fixed = {sweeps.key_of(text): text.partition("=")[2] for text in texts}
    if space.envs:
        fixed["env"] = ",".join(text.partition("=")[2] for text in space.envs)
    if len(space.agents) > 1:
        fixed["agent"] = "one of several"  # More may join them.
    now: dict[str, Any] = {"space": space.described(), "fixed": fixed}
    path = folder / sweeps.SEARCH_FILE
    if holds_runs(folder):
        require(
            path.exists() and (folder / STUDY_FILE).exists(),
            f"{folder} holds runs, but no {STUDY_FILE} to go on from: choose another folder",
        )
        try:
            stored = json.loads(read_text(path))
            runs.require_format(path, stored["format"], sweeps.SEARCH_FORMAT)
            before, after = (each["space"] | each["fixed"] for each in (stored, now))
        except (json.JSONDecodeError, KeyError, TypeError):
            raise UserError(f"{path} is damaged: choose another folder") from None
        changed = runs.changed_keys(before, after)
        sweeps.require_same(folder, {key: (before.get(key), after.get(key)) for key in changed})
    else:
        forget_search(folder)
    with runs.atomic_write(path) as file:
        file.write(json.dumps({"format": sweeps.SEARCH_FORMAT, **now}, indent=2).encode() + b"\n")


def forget_search(folder: Path) -> None:
    for name in (sweeps.SEARCH_FILE, STUDY_FILE):
        (folder / name).unlink(missing_ok=True)


def write_results(
    folder: Path, best: FrozenTrial, scores: Mapping[str, float], seeds: range
) -> None:
    """`scores` holds each environment's, on the fresh `seeds`."""
    content = {
        "format": RESULTS_FORMAT,
        "name": "optuna",
        "best_trial": best.number,
        "best_params": best.params,
        "best_value": best.value,
        "held_out_scores": dict(scores),
        "held_out_seeds": list(seeds),
    }
    with runs.atomic_write(folder / RESULTS_FILE) as file:
        yaml.safe_dump(content, file, sort_keys=False, encoding="utf-8")


def copy_own_agents(config: DictConfig, folder: Path) -> list[str]:
    """The tuned agent may include a user's own, and Hydra takes only one folder with -cd."""
    sources = [
        Path(x.path) for x in config.hydra.runtime.config_sources if x.provider == "command-line"
    ]
    paths = [path for x in sources if not x.samefile(folder) for path in x.glob("agent/*.yaml")]
    for path in paths:
        with runs.atomic_write(folder / "agent" / path.name) as file:
            file.write(path.read_bytes())
    return [path.stem for path in paths]


def write_agent(
    path: Path,
    base: str | None,
    tuned: DictConfig,
    plain: DictConfig,
    given: Collection[str],
    searched: Collection[str],
) -> None:
    """`tuned` is the best trial's config, and `plain` that of the agent `base` alone."""
    after, before = (runs.flatten(OmegaConf.to_container(each)) for each in (tuned, plain))  # type: ignore[arg-type]
    settings = OmegaConf.create()
    if base:
        settings.defaults = [base, "_self_"]
    for key, value in after.items():
        is_set = key in given or key not in before or before[key] != value
        if key in searched or (is_set and key.partition(".")[0] not in _NOT_THE_AGENT):
            OmegaConf.update(settings, key, value)
    with runs.atomic_write(path) as file:
        file.write(f"# @package _global_\n{OmegaConf.to_yaml(settings)}".encode())
