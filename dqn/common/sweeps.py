"""Sweeps: job folders named by what varies, failures kept apart, and running a sweep again."""

import hashlib
import shutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from dqn.common import presets, runs
from dqn.common.errors import UserError

SWEEP_FILE = "multirun.yaml"  # Hydra's record of the command
ERROR_FILE = "error.txt"
SEARCH_FILE, SEARCH_FORMAT = "search.json", 1
RERUN = "best"  # the folder of a search's best setting, run again on fresh seeds
# Where and how a job runs, which may differ from one attempt to the next.
OPERATIONAL = (
    *("device", "capture", "threads", "num_workers"),
    *("checkpoint_every", "checkpoint_every_seconds", "allow_divergence"),
)


def in_sweep() -> bool:
    return HydraConfig.get().mode is RunMode.MULTIRUN


def uses_plugin(kind: str, name: str) -> bool:
    """Whether the sweep's "launcher" or "sweeper" is the plugin called `name`."""
    return in_sweep() and name in getattr(HydraConfig.get(), kind)._target_


def say_what_cannot_apply() -> None:
    """Hydra chooses the launcher and the sweeper once, before it reads any swept config file."""
    job = HydraConfig.get()
    record = Path(job.sweep.dir, SWEEP_FILE)
    sweep = OmegaConf.load(record).hydra if record.exists() else job
    for kind in ("launcher", "sweeper"):
        wanted, used = (each.runtime.choices[f"hydra/{kind}"] for each in (job, sweep))
        if wanted != used:
            print(
                f"{job.sweep.subdir}: runs with the {used} {kind}, since a swept file cannot "
                f"choose one: add hydra/{kind}={wanted} to the command",
                file=sys.stderr,
            )


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def swept_keys() -> list[str]:
    """The keys that take several values. Only the sweep's own config can tell, not a job's."""
    return [key for key, value in _settings(HydraConfig.get()).items() if value.is_sweep_override()]


def job_name(keys: Sequence[str], overrides: Iterable[str]) -> str:
    swept = (text.lstrip("+") for text in overrides if key_of(text) in keys)
    return safe_name(",".join(map(presets.as_typed, swept)))


def safe_name(name: str) -> str:
    safe = runs.folder_name(name)
    # Making a name safe can make two names the same.
    plain = safe == name or not name
    return safe if plain else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"


def require_same_sweep(folder: Path, config: DictConfig) -> None:
    """More values of a swept key are welcome in a sweep's folder; other changes are not."""
    if not any(folder.glob("*/config.yaml")) or not (folder / SWEEP_FILE).exists():
        return
    before, now = (_fixed(each) for each in (OmegaConf.load(folder / SWEEP_FILE), config))
    changed = runs.changed_keys(before, now)
    require_same(folder, {key: (before.get(key), now.get(key)) for key in changed})


def earlier_attempt(folder: Path, command: str, config: Mapping[str, Any]) -> str | None:
    """Whether an earlier sweep left this job "finished" or "unfinished". Refuses other jobs."""
    if not in_sweep() or not (folder / "config.yaml").exists():
        return None
    require_same(folder, runs.changed_settings(runs.read_config(folder, command), config))
    for key, digests in runs.edited_files(folder, config).items():
        require_same(folder, {f"the content of the file in {key}": digests})
    finished = len(list(folder.glob("seed-*/result.json"))) == config["num_seeds"]
    if finished:
        print(f"{folder.name}: already finished", flush=True)
    return "finished" if finished else "unfinished"


def discard_attempt(folder: Path) -> None:
    """Clear the way for a job that has no checkpoint to go on from."""
    with runs.hold(folder):
        for seed_folder in folder.glob("seed-*"):
            shutil.rmtree(seed_folder)
        (folder / "config.yaml").unlink()


@contextmanager
def reporting_failure(folder: Path) -> Iterator[None]:
    """Hydra tells only of a sweep's first failure, and only at the end."""
    (folder / ERROR_FILE).unlink(missing_ok=True)
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else repr(error)
        print(f"{folder.name}: failed: {cause}", file=sys.stderr, flush=True)
        if not isinstance(error, Occupied):
            (folder / ERROR_FILE).write_text(f"{cause}\n\n{traceback.format_exc()}", "utf-8")
        raise


class Occupied(UserError):
    """The folder holds something else, which is not at fault."""


def _settings(hydra_config: Any) -> dict[str, Any]:
    ready = OmegaConf.select(hydra_config, "sweeper.params") or {}
    texts = [*(f"{key}={value}" for key, value in ready.items()), *hydra_config.overrides.task]
    return {each.key_or_group: each for each in OverridesParser.create().parse_overrides(texts)}


def _fixed(config: Any) -> dict[str, Any]:
    settings = _settings(config.hydra).items()
    return {key: "swept" if each.is_sweep_override() else each.value() for key, each in settings}


def require_same(folder: Path, changes: Mapping[str, tuple[Any, Any]]) -> None:
    for key, values in changes.items():
        if key not in OPERATIONAL:
            before, now = ("not given" if value is None else value for value in values)
            raise Occupied(
                f"{folder} holds other settings ({key} was {before}, and is now {now}): "
                "choose another folder"
            )
