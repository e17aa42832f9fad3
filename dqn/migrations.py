"""Brings what earlier releases stored up to today's form. All such knowledge lives here."""

import contextlib
import pickle
import re
import warnings
from collections.abc import Callable
from typing import Any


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
    return stored


def checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    return {**content, "config": config(content["config"])}


def task(env_config: dict[str, Any], env: Any) -> dict[str, Any]:
    """What a format 1 or 2 checkpoint's config tells of its task, for comparing with `env`."""
    from dqn.envs.tasks import unusual_arguments

    name = env_config["id"].rpartition(":")[2]
    if not re.search(r"-v\d+$", name):  # A function's name tells nothing.
        return {}
    return {"id": name, "kwargs": unusual_arguments(env, env_config["kwargs"])}


def environment(saved: dict[str, Any], make: Callable[[], Any], env: Any) -> bool:
    """Give `env` the state of a format 1 or 2 copy, which is a pickle of it whole, if it can be."""
    # Only here, since reading a config must not wait for Gymnasium.
    from gymnasium.envs.registration import EnvSpec, WrapperSpec

    from dqn.envs import plain_data
    from dqn.envs.attributes import Attributes, layers

    with make() as new:
        attributes = Attributes(new)
        constants = "".join(
            repr(sorted(x for x in vars(layer).items() if isinstance(x[1], int | float | str)))
            for layer in layers(new)
        )
        names = (*attributes.originals.values(), EnvSpec, WrapperSpec)
        modules = {type(each).__module__ for each in attributes.originals.values()}
        known = {name: kind for name, kind in attributes.classes.items() if name[0] in modules}
        known |= {plain_data.name_of(each): each for each in names if callable(each)}
    copy = None
    if saved["copy"] is not None and saved["made_with"] == constants:
        with contextlib.suppress(pickle.UnpicklingError):
            copy = plain_data.read(saved["copy"], known)
    if copy is None:
        if not Attributes(env).has_simulator:
            warnings.warn(
                "this checkpoint is from an earlier release, and has no usable copy of the "
                "environment: what that kept from one episode to the next starts again",
                stacklevel=1,
            )
        return False
    for layer, old in zip(layers(env), layers(copy), strict=True):
        vars(layer).update({key: x for key, x in vars(old).items() if key != "env"})
        old.__dict__ = vars(layer)  # Its parts may refer back to the old layer.
    return True
