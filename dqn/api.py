"""`dqn.fit`: the training command, from Python."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from omegaconf import OmegaConf

from dqn.common import cli, names
from dqn.common.errors import UserError, require
from dqn.common.runs import flatten
from dqn.common.terminal import override
from dqn.config import Config
from dqn.run import session
from dqn.run.results import Run
from dqn.run.resume import resumed_config

GROUPS = ("agent", "experiment", "without")


def fit(
    env: str | Callable[[], gym.Env] | None = None,
    *,
    folder: str | os.PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train on a Gymnasium id, or on a function that makes an environment.

    `settings` are the command's keys. Nested ones go as `network={"hidden": [32]}` or as
    `**{"network.hidden": [32]}`. A torso, loss, rule or wrapper may be the object itself.
    """
    if isinstance(env, gym.Env):
        raise UserError("each seed needs environments of its own: pass a function that makes one")
    given = {key: _plain(value) for key, value in flatten(settings).items()}
    if env is not None:
        given["env.id"] = _plain(env)
    if resume := given.pop("resume", None):
        require(folder is None, "a resumed run stays in its own folder: leave out folder=")
        run = Path(resume).expanduser().absolute()
        return session.run(resumed_config(run, given), run, None, quiet)

    choices = {key: given.pop(key) for key in list(given) if key in GROUPS}
    if env is not None:
        choices["env"] = env if isinstance(env, str) else "none"
    composed = cli.compose("config", [override(*choice) for choice in choices.items()])
    chosen = composed.hydra.runtime.choices
    with cli.config_errors():  # `typed` refuses the unknown keys
        for key, value in {"env.id": chosen.env, "agent": chosen.agent, **given}.items():
            OmegaConf.update(composed, key, value, force_add=True)
        run = Path(folder or composed.hydra.run.dir).expanduser().absolute()
    keys = [str(key) for key in composed if key != "hydra"]
    config = cli.typed(OmegaConf.masked_copy(composed, keys), Config)
    return session.run(config, run, cli.preset_of(composed.hydra), quiet)


def _plain(value: Any) -> Any:
    """A setting as data that config.yaml can hold."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return names.name_of(value) if callable(value) else value
