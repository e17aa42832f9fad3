"""Tells objects from Python apart by what they hold, so that config.yaml can name them."""

import hashlib
import inspect
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from logging import Logger
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

DEPTH = 20  # of objects within objects


def fingerprint(thing: Any) -> str:
    """Eight digits that are the same for the same content, in any process."""
    return _digest(thing, DEPTH, {}).hex()[:8]


def _digest(thing: Any, depth: int, known: dict[int, tuple[Any, bytes]]) -> bytes:
    """`known` holds each object beside its digest, so that no other can take its id."""
    if isinstance(thing, np.generic):
        thing = thing.item()
    if thing is None or isinstance(thing, str | bytes | int | float | range):
        return hashlib.sha256(repr(thing).encode()).digest()
    if isinstance(thing, np.ndarray) and thing.dtype.kind not in "OV":
        return hashlib.sha256(f"{thing.dtype}{thing.shape}".encode() + thing.tobytes()).digest()
    if id(thing) not in known:
        digest = hashlib.sha256(str(getattr(thing, "__name__", type(thing).__name__)).encode())
        known[id(thing)] = thing, digest.digest()  # for a cycle to end at
        for part in _parts(thing) if depth else ():
            digest.update(_digest(part, depth - 1, known))
        known[id(thing)] = thing, digest.digest()
    return known[id(thing)][1]


def _parts(thing: Any) -> Any:
    match thing:
        case type() | ModuleType() | Logger():
            return ()
        case np.ndarray():  # Field by field, since the padding between them holds anything.
            names = thing.dtype.names
            return [thing[name] for name in names] if names else thing.tolist()
        case list() | tuple():
            return thing
        case set() | frozenset():
            return sorted(map(fingerprint, thing))
        case partial():
            return thing.func, thing.args, thing.keywords
        case MethodType():
            return thing.__func__, thing.__self__
        case FunctionType():
            return _function_parts(thing)
        case CodeType():
            return thing.co_code, thing.co_consts, thing.co_names
        case Mapping():
            return [part for key in sorted(thing, key=str) for part in (key, thing[key])]
    if hasattr(thing, "columns"):  # a data frame
        return [{name: np.asarray(column) for name, column in thing.items()}]
    if is_dataclass(thing):  # without what it has cached
        return [getattr(thing, field.name) for field in fields(thing) if field.compare]
    if hasattr(thing, "mdp"):  # an MDPEnv, wherever its last episode left it
        return [thing.mdp]
    if hasattr(thing, "__fspath__"):
        return [str(thing)]
    # Gymnasium's generators are the state of a run, and no part of the task.
    return [{k: v for k, v in getattr(thing, "__dict__", {}).items() if "np_random" not in k}]


def _function_parts(function: FunctionType) -> list[Any]:
    """Its code, and the values that it was made with, such as the variable of a loop."""
    outer = inspect.getclosurevars(function)
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        outer.nonlocals,
        {name: value for name, value in outer.globals.items() if not callable(value)},
    ]
