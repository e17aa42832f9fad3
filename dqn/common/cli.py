"""The Hydra conventions of every command: where conf/ is, folder names and one-line errors."""

import argparse
import contextlib
import gc
import io
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from dqn.common import families, paths, presets, sweeps
from dqn.common.errors import UserError, did_you_mean
from dqn.common.extras import missing_extra
from dqn.common.runs import OPEN_ENDED, flatten, folder_name
from dqn.common.terminal import Output, override, shown

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds conf/ inside the package; a checkout has it at the top level.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_EXTRAS = {"joblib": "joblib", "submitit": "slurm"}  # by Hydra plugin

# For --help, Hydra copies its store of schemas some 80 times, which is most of the wait. The store
# is a singleton that hands out copies of what it holds, so it need not be copied at all.
ConfigStore.__deepcopy__ = lambda store, _: store  # type: ignore[attr-defined]

OmegaConf.register_new_resolver("folder_name", folder_name, replace=True)
OmegaConf.register_new_resolver(
    "env_family", lambda env: folder_name(families.family_of(str(env))), replace=True
)
OmegaConf.register_new_resolver("sticky_actions", families.sticky_action_probability, replace=True)
OmegaConf.register_new_resolver(
    "gpus_for", lambda device: 1 if device.startswith("cuda") else None, replace=True
)
OmegaConf.register_new_resolver("if", lambda test, a, b: a if test else b, replace=True)
OmegaConf.register_new_resolver("swept_keys", sweeps.swept_keys, use_cache=True, replace=True)
OmegaConf.register_new_resolver("job_name", sweeps.job_name, replace=True)
OmegaConf.register_new_resolver("first", lambda a, b: a or b, replace=True)
OmegaConf.register_new_resolver(
    "unique", lambda: secrets.token_hex(3), use_cache=True, replace=True
)


def run_command(config_name: str, job: Callable[[DictConfig], Any]) -> None:
    """Run `job` on the command line's config, or on each of a sweep's."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves its errors for us to word.
    # From Python 3.14, this check rejects the lazy help text of Hydra 1.3 (Hydra issue 3121).
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    sys.argv[1:] = map(_for_hydra, sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows has few characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.stdout, sys.stderr = Output(sys.stdout), Output(sys.stderr)

    def task(config: DictConfig) -> Any:
        if sweeps.in_sweep():
            with sweeps.reporting_failure(output_folder()):
                sweeps.say_what_cannot_apply()
                return job(config)
        try:
            return job(config)
        except UserError as error:
            sys.exit(f"error: {error}")  # before Hydra adds a line of its own

    try:
        with config_errors():
            hydra.main(str(CONF), config_name, version_base="1.3")(task)()
    except UserError as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        NewFolders.remove_unused()


def _for_hydra(word: str) -> str:
    key, _, value = word.partition("=")
    if key == "preset":
        return presets.as_choice(word)
    if OPEN_ENDED.fullmatch(key):
        return f"++{word}"  # These keys are open-ended, so Hydra's + would only be a trap.
    if re.fullmatch(r"[1-9](\.\d+)?e\d", value) and float(value) % 1 == 0:
        return f"{key}={float(value):.0f}"  # steps=1e5
    is_sweep = not {"-m", "--multirun", "hydra.mode=MULTIRUN"}.isdisjoint(sys.argv)
    is_sweep |= any(each.startswith("experiment=") for each in sys.argv)
    return f"{key}={paths.for_hydra(key, value, is_sweep)}" if value else word


def compose(config_name: str, overrides: Sequence[str]) -> DictConfig:
    """The config that the command would get, `hydra` node included, for use from Python."""
    global_hydra = GlobalHydra.instance()
    callers_own = global_hydra.hydra  # We may be called from inside another Hydra app.
    global_hydra.clear()
    try:
        with config_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return hydra.compose(
                config_name, list(map(presets.as_choice, overrides)), return_hydra_config=True
            )
    finally:
        GlobalHydra.instance().hydra = callers_own


def typed[T](config: Any, schema: type[T]) -> T:
    """`config` as an instance of the dataclass `schema`. Keys added with + are refused too."""
    with config_errors():
        values = OmegaConf.to_container(OmegaConf.create(config), resolve=True)
        return cast(T, OmegaConf.to_object(OmegaConf.merge(schema, values)))


def output_folder() -> Path:
    """The current job's folder, as Hydra has made it."""
    return Path(HydraConfig.get().runtime.output_dir)


def has_preset(group: str, name: str, hydra_config: Any) -> bool:
    """Whether Hydra found `group/name.yaml`, in conf/ or in a folder given with -cd."""
    sources = hydra_config.runtime.config_sources
    return any(Path(source.path, group, f"{name}.yaml").is_file() for source in sources)


def preset_of(hydra_config: Any) -> str:
    """Words for the presets that apply to the chosen environment."""
    choices = hydra_config.runtime.choices
    if choices.get("preset") == "false":
        return "off, so the defaults apply"
    found = [
        f"{group}/{choices[group]}.yaml"
        for group in ("family", "env", "budget")
        if has_preset(group, choices.get(group), hydra_config)
    ]
    return " and ".join(found) or "none for this environment, so the defaults apply"


@contextlib.contextmanager
def importing_for_good() -> Iterator[None]:
    """Spare the collector from scanning a large library, as it loads and again at exit."""
    gc.disable()
    try:
        yield
        if not gc.get_freeze_count():  # A later job of a sweep must leave garbage collectable.
            gc.freeze()
    finally:
        gc.enable()


@contextlib.contextmanager
def config_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_one_line(error)) from None


def _one_line(error: BaseException) -> str:
    cause = error.__cause__ or error.__context__
    for plugin, extra in _EXTRAS.items():
        if isinstance(error, MissingConfigException) and plugin in str(error.missing_cfg_file):
            return str(missing_extra(extra, f"Hydra's {plugin} plugin"))
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        near = did_you_mean(name, error.options)
        return f"{group} must be one of {', '.join(error.options)}, not '{name}'.{near}"
    if isinstance(error, HydraException) and isinstance(cause, OmegaConfBaseException):
        error = cause
    first_line = str(error).partition("\n")[0]
    if isinstance(error, ConfigAttributeError | ConfigKeyError):
        keys = _keys(cast(Any, error).parent_node._get_root())
        return f"unknown key '{error.full_key}'.{did_you_mean(str(error.full_key), keys)}"
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {first_line}" if error.full_key else first_line
    if isinstance(error, OverrideParseException):
        return f"cannot read '{error.override}' as key=value: {first_line}"
    return " ".join(str(error).split())


def _keys(config: DictConfig) -> list[str]:
    values = cast(dict[str, Any], OmegaConf.to_container(config))
    return [key for key in flatten(values) if not key.startswith("hydra.")]


class NewFolders(Callback):
    """Hydra makes a job's folder before the job sees its config. A refused job leaves none."""

    made: ClassVar[list[Path]] = []

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._make(config, "run")

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = self._make(config, "sweep")
        config.hydra.sweep.subdir  # noqa: B018  Caches ${swept_keys:}, which each job inherits.
        try:
            sweeps.require_same_sweep(folder, config)
        except UserError as error:
            sys.exit(f"error: {error}")
        again = override("hydra.sweep.dir", shown(folder))
        print(f"If this sweep stops, run it again with {again}", flush=True)

    def _make(self, config: DictConfig, kind: str) -> Path:
        HydraConfig.instance().set_config(config)  # A folder's name may refer to ${hydra:...}.
        folder = Path(config.hydra[kind].dir).absolute()
        try:
            self.made.extend(path for path in (folder, *folder.parents) if not path.exists())
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:  # Hydra would turn any other exception into a warning.
            sys.exit(f"error: cannot write {folder}: {error.strerror}")
        return folder

    @classmethod
    def remove_unused(cls) -> None:
        if not cls.made:
            return
        with contextlib.suppress(OSError):  # rmdir refuses a folder that holds anything
            files = [path for path in cls.made[0].rglob("*") if path.is_file()]
            if any(
                path.name not in (sweeps.SWEEP_FILE, sweeps.ERROR_FILE, ".lock") for path in files
            ):
                return
            for path in files:
                path.unlink()
            for folder in [*sorted(cls.made[0].rglob("*"), reverse=True), *cls.made]:
                folder.rmdir()
