"""Run folders: config.yaml, each seed's result.json, and writes that never leave half a file."""

import contextlib
import hashlib
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import IO, Any

import yaml

from dqn.common import migrations
from dqn.common.errors import UserError, require
from dqn.common.names import may_replace

CONFIG_FORMAT = 1
RESULT_FORMAT = 1
# The keys that users make up.
OPEN_ENDED = re.compile(r"(\w[\w.]*kwargs|losses|extra_networks|replay\.fields|read_as)\..+")
_MAY_NAME_A_FILE = re.compile(
    r"env\.id|dataset|init_from|policy|behaviour|initial_values|prior_model|.*kwargs\..+"
)
_LOCK = ".lock"
_RECORDED_PACKAGES = {
    "dqn": "deep-q-lab",
    "gymnasium": "gymnasium",
    "hydra": "hydra-core",
    "numba": "numba",
    "numpy": "numpy",
    "torch": "torch",
}


def folder_name(text: object) -> str:
    """`text` as one harmless path component."""
    return re.sub(r"[^\w=,+.-]+", "_", str(text)).strip("._")[:120] or "run"


def seed_folder(run: Path, seed: int) -> Path:
    return run / f"seed-{seed}"


@contextlib.contextmanager
def hold(run: Path) -> Iterator[None]:
    """Keep other processes out of a run's folder. The lock ends with the process."""
    from filelock import FileLock, Timeout  # slow to import, and --help has no need of it

    lock = FileLock(run / _LOCK, timeout=0)
    with write_errors(run):
        run.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"another process is running in {run}") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def new_run(run: Path, command: str, config: Mapping[str, Any]) -> Iterator[None]:
    """Take an empty folder for a run of `command` ("dqn" or "tabular"), and record its config."""
    _require_free(run)  # before the lock, so that a refusal adds no file to the folder
    with hold(run):
        _require_free(run)
        write_config(run, command, config)
        yield


def _require_free(run: Path) -> None:
    # A batch system's or a shell's log may be there first, and we never write to those.
    ours = ("config.yaml", "checkpoint.*", "seed-*")
    require(
        not any(any(run.glob(pattern)) for pattern in ours),
        f"{run} already holds a run: choose another folder",
    )


def write_config(run: Path, command: str, config: Mapping[str, Any]) -> None:
    about = {"format": CONFIG_FORMAT, "command": command, **_provenance()}
    about["files"] = file_digests(config)
    with atomic_write(run / "config.yaml") as file:
        yaml.safe_dump({**config, "about": about}, file, sort_keys=False, encoding="utf-8")


def file_digests(config: Mapping[str, Any]) -> dict[str, str]:
    """For each setting that names a file: a path alone does not tell that it has been edited."""
    digests = {}
    for key, value in flatten(config).items():
        if isinstance(value, str) and _MAY_NAME_A_FILE.fullmatch(key):
            path = os.path.expanduser(value)
            if os.path.isfile(path):
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    digests[key] = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    return digests


def edited_files(run: Path, config: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """Key -> (digest when `run` began, digest now). Older runs recorded none."""
    before = yaml.safe_load((run / "config.yaml").read_bytes())["about"].get("files", {})
    now = file_digests(config)
    return {key: (before[key], now[key]) for key in now if before.get(key, now[key]) != now[key]}


def read_config(run: Path, command: str) -> dict[str, Any]:
    """The settings that `write_config` recorded."""
    path = run / "config.yaml"
    require(path.is_file(), f"{run} is not a run's folder: it has no config.yaml")
    try:
        config = yaml.safe_load(path.read_bytes())
        about = config.pop("about")
        written_by, version = about["command"], about["format"]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):
        raise UserError(f"{path} is damaged, or is not the config of a run") from None
    require(written_by == command, f"{run} is a run of {written_by}, not of {command}")
    require_format(path, version, CONFIG_FORMAT)
    return migrations.config(config) if command == "dqn" else config


def write_result(folder: Path, result: Mapping[str, Any]) -> dict[str, Any]:
    content = {"format": RESULT_FORMAT, **result}
    with atomic_write(folder / "result.json") as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")
    return content


def require_format(path: Path, found: object, known: int) -> None:
    require(
        isinstance(found, int) and found <= known,
        f"{path} has format {found}, and this release reads up to {known}: upgrade deep-q-lab",
    )


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that replaces `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    with write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that the command line uses."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def changed_keys(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The keys on which two flat configs differ, in order."""
    return sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))


def changed_settings(stored: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Key -> (stored value, value now). A key that is newer than the stored config is no change."""
    before, after = flatten(stored), flatten(now)

    def is_new(key: str) -> bool:
        return key not in before and not OPEN_ENDED.fullmatch(key)

    keys = [key for key in changed_keys(before, after) if not is_new(key)]
    changes = {key: (before.get(key), after.get(key)) for key in keys}
    return {key: pair for key, pair in changes.items() if not may_replace(*pair)}


def _provenance() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for module, package in _RECORDED_PACKAGES.items():
        if module in sys.modules:
            with contextlib.suppress(metadata.PackageNotFoundError):  # a bare checkout
                versions[package] = metadata.version(package)
    return {"versions": versions, "git_commit": _git_commit()}


def _git_commit() -> str | None:
    """The commit of the repository that the run starts in, marked if its files have changed."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(
                command, capture_output=True, encoding="utf-8", errors="replace"
            ).stdout.strip()
            or None
        )
    except OSError:
        return None
