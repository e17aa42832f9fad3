"""Brings the settings that earlier releases stored up to today's form."""

from typing import Any

# What runs had before these keys were there, where that is not today's default.
_BEFORE_THEIR_KEYS = {"optimizer": {"lasso": 0.0}, "lr": {"start_for_grids": 5e-4}}


def config(stored: dict[str, Any]) -> dict[str, Any]:
    """The settings of a run of dqn.train, from config.yaml or from a checkpoint."""
    env = stored.get("env")
    if isinstance(env, dict) and "preprocessing" not in env:
        # The Atari preset's wrappers were the first entries of env.wrappers.
        wrappers = env.get("wrappers") or []
        names = [each.get("_target_") if isinstance(each, dict) else each for each in wrappers]
        count = 0
        if names[:1] == ["dqn.envs.games.Atari"]:
            count = 1 + (names[1:2] == ["FrameStackObservation"])
        env = {**env, "preprocessing": wrappers[:count], "wrappers": wrappers[count:]}
        stored = {**stored, "env": env}
    optimizer = stored.get("optimizer")
    if isinstance(optimizer, dict) and optimizer.get("name") == "rmsprop":
        # Before optimizer.kwargs, epsilon was outside the root.
        stored = {**stored, "optimizer": {"kwargs": {"eps_inside_root": False}, **optimizer}}
    for section, former in _BEFORE_THEIR_KEYS.items():
        if isinstance(stored.get(section), dict):
            stored = {**stored, section: former | stored[section]}
    return {**stored, "losses": stored.get("losses", {"td": "td"})}
