"""The config of a resumed run: the stored one, with each changed setting applied or refused."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from dqn.common.cli import typed
from dqn.common.errors import UserError, require
from dqn.common.runs import changed_keys, flatten, read_config
from dqn.common.sweeps import OPERATIONAL
from dqn.config import Config, full_path

# These alter neither the shape nor the meaning of anything stored.
CHANGEABLE = (
    *("steps", "batch_size", "n_step", "epsilon", "lr", "optimizer.max_grad_norm"),
    *("target_sync.mode", "target_sync.period_updates", "target_sync.tau", "eval"),
    *("log_every_steps", *OPERATIONAL),
)

# Config groups that set other keys, and leave no name of their own in config.yaml.
GROUPS = ("budget", "experiment", "family", "without")


def resumed_config(folder: Path, given: dict[str, Any]) -> Config:
    """`given` holds the settings named along with `resume`, under their dotted keys."""
    for group in GROUPS:
        require(group not in given, f"{group}= cannot apply on resuming: name the settings instead")
    if given.get("dataset"):
        given["dataset"] = full_path(given["dataset"])
    stored = typed(read_config(folder, "dqn"), Config)
    merged = OmegaConf.create(asdict(stored))
    for key, value in given.items():
        OmegaConf.update(merged, key, value)
    config = typed(merged, Config)
    if change := fixed_change(asdict(stored), asdict(config)):
        raise UserError(f"{change}, and cannot change on resuming: start a new run")
    config.validate()
    if config.epsilon.decay_fraction == stored.epsilon.decay_fraction:
        # Keep epsilon's time scale in steps. A longer run would otherwise send it back up.
        config.epsilon.decay_fraction *= stored.steps / config.steps
    return config


def fixed_change(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    """Words the first difference between two configs that a resume cannot apply."""
    before, after = flatten(before), flatten(after)
    for key in changed_keys(before, after):
        if key not in CHANGEABLE and key.partition(".")[0] not in CHANGEABLE:
            return f"{key} was {before.get(key)}, not {after.get(key)}"
    return None
