"""`dqn.fit`: the training command, from Python."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from omegaconf import OmegaConf
from torch import nn

from dqn.common import cli, names
from dqn.common.errors import UserError, require
from dqn.common.terminal import override
from dqn.config import Config
from dqn.run import session, warm_start
from dqn.run.results import Run
from dqn.run.resume import GROUPS, resumed_config

LISTS_OF_PARTS = ("env.preprocessing", "env.wrappers", "callbacks", "transforms")
NAMED_PARTS = ("losses", "extra_networks", "replay.fields")


def fit(
    env: str | Callable[..., gym.Env | gym.vector.VectorEnv] | None = None,
    *,
    folder: str | os.PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train on a Gymnasium id, or on a function that makes a plain or a vector environment.

    `settings` are the command's keys. Nested ones go as `network={"hidden": [32]}` or as
    `**{"network.hidden": [32]}`. A part of your own may be the object itself.
    """
    if isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise UserError("each seed needs environments of its own: pass a function that makes one")
    given = _as_config(settings if env is None else {"env.id": env, **settings}, "", [])
    if resume := given.pop("resume", None):
        require(folder is None, "a resumed run stays in its own folder: leave out folder=")
        run = Path(resume).expanduser().absolute()
        return session.run(resumed_config(run, given), run, None, quiet)

    choices = {key: given.pop(key) for key in list(given) if key in ("agent", *GROUPS)}
    if env is not None:
        choices["env"] = env if isinstance(env, str) else "none"
    composed = cli.compose("config", [override(key, str(x)) for key, x in choices.items()])
    require(not composed.hydra.sweeper.params, "that experiment is a sweep: use the command")
    chosen = composed.hydra.runtime.choices
    with cli.config_errors():  # `typed` refuses the unknown keys
        for key, value in {"env.id": chosen.env, "agent": chosen.agent, **given}.items():
            OmegaConf.update(composed, key, value, force_add=True)
        run = Path(folder or composed.hydra.run.dir).expanduser().absolute()
    keys = [str(key) for key in composed if key != "hydra"]
    config = cli.typed(OmegaConf.masked_copy(composed, keys), Config)
    if config.init_from and config.agent == "default":
        config.network = warm_start.network_of(config.init_from, config.network, given)
    return session.run(config, run, cli.preset_of(composed.hydra), quiet)


def _as_config(settings: Mapping[str, Any], prefix: str, named: list[str]) -> dict[str, Any]:
    """Settings under dotted keys, as data that config.yaml can hold, with names for objects."""

    def name(key: str, thing: Any) -> str:
        require(
            key.startswith(("loss", "transforms")) or not isinstance(thing, nn.Module),
            f"{key}: pass the class or a function, not an instance",
        )
        named.append(names.name_of(thing, named))
        return named[-1]

    def part(key: str, entry: Any) -> Any:
        if isinstance(entry, Mapping):
            items = entry.items()
            return {k: part(key, x) if k == "_target_" else _data(key, x) for k, x in items}
        return entry if entry is None or isinstance(entry, str) else name(key, entry)

    given: dict[str, Any] = {}
    for short_key, value in settings.items():
        key = f"{prefix}{short_key}"
        if "kwargs." in key:
            given[key] = _data(key, value)
        elif key in LISTS_OF_PARTS:
            entries = value if isinstance(value, list | tuple) else [value]
            given[key] = [part(key, entry) for entry in entries]
        elif key.rpartition(".")[0] in NAMED_PARTS or key == "replay.sampler":
            given[key] = part(key, value)
        elif isinstance(value, Mapping):
            given |= _as_config(value, f"{key}.", named)
        elif isinstance(value, float) and value.is_integer() and value < 1e15:
            given[key] = int(value)  # steps=1e5
        else:
            require(key not in NAMED_PARTS, f"{key} takes a dict, from a name to each part")
            given[key] = name(key, value) if callable(value) else _data(key, value)
    return given


def _data(key: str, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {inner: _data(key, item) for inner, item in value.items()}
    if isinstance(value, list | tuple):
        return [_data(key, item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    require(
        value is None or isinstance(value, bool | int | float | str),
        f"{key}: config.yaml cannot hold a {type(value).__name__}; bind it with functools.partial",
    )
    return value
