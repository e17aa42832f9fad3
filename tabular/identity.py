"""Tells tasks from Python apart by what they hold, so that config.yaml can name them."""

from dataclasses import fields, is_dataclass
from logging import Logger
from typing import Any

import numpy as np

from dqn.common import fingerprints


def fingerprint(thing: Any) -> str:
    """Eight digits that are the same for the same content, in any process."""
    return fingerprints.fingerprint(thing, with_code=True, parts_of=_content)[:8]


def _content(thing: Any) -> list[Any] | None:
    """Without caches and the state of a run, which are no part of the task."""
    if hasattr(thing, "columns") and not isinstance(thing, type):  # a data frame
        return [{name: np.asarray(column) for name, column in thing.items()}]
    match thing:
        case type() | Logger():
            return [thing.__name__ if isinstance(thing, type) else thing.name]
        case np.generic() if not isinstance(thing, np.void):
            return [thing.item()]
        case np.ndarray() if thing.dtype.names:  # The padding between fields holds anything.
            return [thing[name] for name in thing.dtype.names]
        case np.ndarray() if thing.dtype.kind != "O":
            return [str(thing.dtype), thing.shape, thing.tobytes()]
    if is_dataclass(thing):
        return [getattr(thing, field.name) for field in fields(thing) if field.compare]
    if hasattr(thing, "mdp"):  # an MDPEnv, wherever its last episode left it
        return [thing.mdp]
    if hasattr(type(thing), "np_random"):  # an environment or a space
        return [type(thing), {key: x for key, x in vars(thing).items() if "np_random" not in key}]
    return None
