"""Reads what checkpoints of formats 1 and 2 hold of an environment."""

import contextlib
import pickle
import re
import warnings
from collections.abc import Callable
from typing import Any

from gymnasium.envs.registration import EnvSpec, WrapperSpec

from dqn.envs import plain_data
from dqn.envs.attributes import Attributes, layers
from dqn.envs.tasks import unusual_arguments


def task(env_config: dict[str, Any], env: Any) -> dict[str, Any]:
    """What a format 1 or 2 checkpoint's config tells of its task, for comparing with `env`."""
    name = env_config["id"].rpartition(":")[2]
    if not re.search(r"-v\d+$", name):  # A function's name tells nothing.
        return {}
    return {"id": name, "kwargs": unusual_arguments(env, env_config["kwargs"])}


def environment(saved: dict[str, Any], make: Callable[[], Any], env: Any) -> bool:
    """Give `env` the state of a format 1 or 2 copy, which is a pickle of it whole, if it can be."""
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
