"""The config of a resumed run: the stored one, with each changed setting applied or refused."""

import math
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from dqn.common.cli import typed
from dqn.common.errors import UserError, require
from dqn.common.runs import changed_settings, read_config
from dqn.common.sweeps import OPERATIONAL
from dqn.config import Config, full_path

APART_FROM_LEARNING = ("eval", "log_every_steps", "log_info", "keep_best", *OPERATIONAL)
# These alter neither the shape nor the meaning of anything stored.
CHANGEABLE = (
    *("steps", "batch_size", "n_step", "epsilon", "lr", "optimizer.max_grad_norm"),
    *("stop_at_return", "callbacks"),
    *("target_sync.mode", "target_sync.period_updates", "target_sync.tau"),
    *APART_FROM_LEARNING,
)

# Config groups that set other keys, and leave no name of their own in config.yaml.
GROUPS = ("basis", "budget", "experiment", "family", "preset", "without")


def resumed_config(folder: Path, given: dict[str, Any]) -> Config:
    """`given` holds the settings named along with `resume`, under their dotted keys."""
    for group in GROUPS:
        require(group not in given, f"{group}= cannot apply on resuming: name the settings instead")
    for key in ("dataset", "init_from"):
        if given.get(key):
            given[key] = full_path(given[key])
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
    for key, (old, new) in changed_settings(before, after).items():
        if not _is_among(key, CHANGEABLE):
            return f"{key} was {old}, not {new}"
    return None


def require_effect(stored: dict[str, Any], config: Config, done: int, episodes: int) -> None:
    """Refuse a resume that would only seem to train. `stored` is the checkpoint's config."""
    require(
        config.steps > done - config.num_envs,
        f"the run has already made {done:,} steps: steps= is the new total, so it must be more",
    )
    changes = changed_settings(stored, asdict(config))
    old_scale = stored["epsilon"]["decay_fraction"] * stored["steps"]
    if math.isclose(old_scale, config.epsilon.decay_fraction * config.steps):
        changes.pop("epsilon.decay_fraction", None)
    if done >= config.steps:
        for key in changes:
            require(
                _is_among(key, ("steps", "callbacks", *APART_FROM_LEARNING)),
                f"the run has made all its {done:,} steps, so a new {key} would train nothing: "
                "give a higher steps= too, or start a new run",
            )
    elif any(_is_among(key, ("steps", "lr")) for key in changes):
        _require_learning_rate(config, done, episodes)


def _require_learning_rate(config: Config, done: int, episodes: int) -> None:
    """A schedule with a length of its own is not stretched over the new total."""
    lr = replace(config.lr, start=config.lr.start or 1.0)
    has_own_length = lr.decay_steps or lr.decay_episodes
    step = max(config.steps - config.num_envs, done) if has_own_length else done
    rate = lr(step, episodes * step // max(done, 1), config.steps)
    key = "steps" if lr.decay_steps else "episodes" if lr.decay_episodes else "fraction"
    require(
        rate > 1e-12 * (lr.start or 1.0),
        f"the learning rate would be 0 by step {step:,}, and nothing is learned from there: "
        f"raise lr.decay_{key}, or set lr.end above 0",
    )


def _is_among(key: str, keys: Collection[str]) -> bool:
    return key in keys or key.partition(".")[0] in keys
