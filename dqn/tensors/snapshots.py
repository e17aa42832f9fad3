"""The state of a user's object or function, saved with no help from it.

Restoring fills in what a new run has made, and builds only data: it runs no code of the file's.
"""

import contextlib
import copy
import dataclasses
import inspect
import io
import random
import sys
import warnings
from collections import deque
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from dqn.common.errors import UserError

MOST_DEPTH = 30
_PLAIN = (type(None), bool, int, float, str, bytes)
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


class _Missing(Exception):
    """There is no object to fill in."""


def snapshot(part: Any, depth: int = 0) -> dict[str, Any]:
    """Its own `state_dict`, or else all the data that it holds.

    A module's weights are not among them, as they are saved with the networks.
    """
    if hasattr(part, "state_dict") and not isinstance(part, nn.Module):
        return {"state_dict": _encoded(part.state_dict(), part, depth)}
    attributes = {}
    for name, value in _held_by(part).items():
        try:
            attributes[name] = _encoded(value, part, depth)
        except TypeError as error:
            is_no_state = isinstance(value, io.IOBase) or hasattr(value, "__fspath__")
            if not (is_no_state or callable(value) or inspect.isfunction(part)):
                warnings.warn(
                    f"{type(part).__name__}.{name} holds {error}, which a checkpoint cannot: if it "
                    "changes, give the class state_dict and load_state_dict",
                    stacklevel=1,
                )
    return {"attributes": attributes}


def restore(part: Any, saved: dict[str, Any], may_wait: bool = False) -> dict[str, Any]:
    """With `may_wait`, returns the state of the objects that `part` has yet to make."""
    if "state_dict" in saved:
        part.load_state_dict(_decoded(saved["state_dict"], None))
    held, waiting = _held_by(part), {}
    for name, value in saved.get("attributes", {}).items():
        try:
            if (decoded := _decoded(value, held.get(name))) is not held.get(name, ...):
                _put(part, name, decoded)
        except _Missing:
            if not may_wait:
                raise UserError(
                    f"cannot restore {type(part).__name__}.{name}, as a new run has no such "
                    "object to fill in: make it in __init__ or on_start"
                ) from None
            waiting[name] = value
    return {"attributes": waiting}


def _held_by(part: Any) -> dict[str, Any]:
    if isinstance(part, partial):
        return {"func": part.func, "args": part.args, "keywords": part.keywords}
    if inspect.ismethod(part):
        return {"__self__": part.__self__}
    if inspect.isfunction(part):
        held = {}
        for name, cell in zip(part.__code__.co_freevars, part.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                held[name] = cell.cell_contents
        return held
    slots = [name for kind in type(part).__mro__ for name in getattr(kind, "__slots__", ())]
    held = {name: getattr(part, name) for name in slots if hasattr(part, name)}
    held |= {} if isinstance(part, type) else getattr(part, "__dict__", {})
    internals = vars(nn.Module()) if isinstance(part, nn.Module) else ()
    return {key: x for key, x in held.items() if key not in internals and key[:2] != "__"}


def _put(part: Any, name: str, value: Any) -> None:
    if inspect.isfunction(part):
        if name in part.__code__.co_freevars and part.__closure__:
            part.__closure__[part.__code__.co_freevars.index(name)].cell_contents = value
    elif isinstance(part, partial):  # Its tensors have been filled in place.
        if name == "keywords":
            part.keywords.update(value)
    elif not inspect.ismethod(part):
        object.__setattr__(part, name, value)


def _encoded(value: Any, owner: Any, depth: int) -> list[Any]:
    """[kind, content], in the few types that a checkpoint holds."""
    if depth > MOST_DEPTH:
        raise TypeError("objects that refer to each other")
    kind = type(value)
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf":
        return ["array", torch.from_numpy(np.array(value)), isinstance(value, np.generic)]
    if isinstance(value, torch.Tensor):
        return ["tensor", value.detach().clone(), value.is_cuda]
    if kind in _PLAIN:
        return ["plain", value]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if isinstance(value, random.Random):
        return ["random", value.getstate()]
    if isinstance(value, torch.Generator):
        return ["torch_generator", value.get_state()]
    inner = partial(_encoded, owner=owner, depth=depth + 1)
    if isinstance(value, dict):
        return ["dict", [[inner(key), inner(item)] for key, item in value.items()]]
    if isinstance(value, deque):
        return ["deque", list(map(inner, value)), value.maxlen]
    if kind in _COLLECTIONS.values():
        return [kind.__name__, list(map(inner, value))]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return ["named_tuple", list(map(inner, value)), kind.__module__, kind.__name__]
    if hasattr(value, "state_dict") and not isinstance(value, type):
        return ["state_dict", inner(value.state_dict())]
    is_users = kind.__module__ == getattr(owner, "__module__", None) or inspect.ismethod(owner)
    if is_users or callable(value) or dataclasses.is_dataclass(value):
        return ["object", snapshot(value, depth + 10), kind.__module__, kind.__name__]
    raise TypeError(f"a {kind.__name__}")


def _decoded(encoded: list[Any], current: Any) -> Any:
    """`current` is what the new object holds there. Tensors and objects are filled in place."""
    kind, content, *more = encoded
    match kind:
        case "plain":
            return content
        case "array":
            array = content.numpy().copy()
            if (
                isinstance(current, np.ndarray)
                and current.shape == array.shape
                and current.flags.writeable
            ):
                current[...] = array
                return current
            return array[()] if more[0] else array
        case "tensor":
            if isinstance(current, torch.Tensor) and current.shape == content.shape:
                current.detach().copy_(content)
                return current
            return content.cuda() if more[0] and torch.cuda.is_available() else content.clone()
        case "dict":
            before = current if isinstance(current, dict) else {}
            filled = copy.copy(before)  # A defaultdict stays one.
            filled.clear()
            for encoded_key, item in content:
                key = _decoded(encoded_key, None)
                filled[key] = _decoded(item, before.get(key))
            return filled
        case "generator":
            current = current or np.random.default_rng()
            current.bit_generator.state = content
            return current
        case "random":
            (current := current or random.Random()).setstate(content)
            return current
        case "torch_generator":
            return (current or torch.Generator()).set_state(content.clone())
        case "state_dict":
            if current is None:
                raise _Missing
            current.load_state_dict(_decoded(content, None))
            return current
        case "object":
            if current is None:
                if not dataclasses.is_dataclass(record := _known_class(*more)):
                    raise _Missing
                current = object.__new__(record)  # type: ignore[arg-type]
            restore(current, content)
            return current
    earlier = list(current) if isinstance(current, list | tuple | deque) else []
    earlier += [None] * len(content)
    decoded = [_decoded(item, was) for item, was in zip(content, earlier, strict=False)]
    if kind == "named_tuple":
        record = _known_class(*more)
        return tuple.__new__(record if hasattr(record, "_fields") else tuple, decoded)
    return deque(decoded, more[0]) if kind == "deque" else _COLLECTIONS[kind](decoded)


def _known_class(module: str, name: str) -> Any:
    """Nothing is imported on a file's word."""
    return vars(sys.modules[module]).get(name) if module in sys.modules else None
