"""The state of a user's object, saved with no help from it and restored without running code."""

import copy
import dataclasses
import warnings
from collections import deque
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

_PLAIN = (type(None), bool, int, float, str, bytes)
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


def snapshot(part: Any) -> dict[str, Any]:
    """The state of a user's object: its own `state_dict`, or else every attribute that is data.

    A module's weights are not among them, as they are saved with the networks.
    """
    if hasattr(part, "state_dict") and not isinstance(part, nn.Module):
        return {"state_dict": _encoded(part.state_dict())}
    if isinstance(part, partial) or not hasattr(part, "__dict__"):
        return {}
    internals = vars(nn.Module()) if isinstance(part, nn.Module) else ()
    attributes = {}
    for name, value in vars(part).items():
        if name in internals or name.startswith("__"):
            continue
        try:
            attributes[name] = _encoded(value)
        except TypeError as error:
            if not (callable(value) or hasattr(value, "__fspath__")):
                warnings.warn(
                    f"{type(part).__name__}.{name} holds {error}, which a checkpoint cannot: set "
                    "it up in on_start, or give the class state_dict and load_state_dict",
                    stacklevel=1,
                )
    return {"attributes": attributes}


def restore(part: Any, saved: dict[str, Any]) -> None:
    if "state_dict" in saved:
        part.load_state_dict(_decoded(saved["state_dict"], None))
    for name, value in saved.get("attributes", {}).items():
        vars(part)[name] = _decoded(value, getattr(part, name, None))


def _encoded(value: Any) -> list[Any]:
    """[kind, content], in the few types that a checkpoint holds."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf":
        return ["array", torch.from_numpy(np.array(value)), isinstance(value, np.generic)]
    if isinstance(value, torch.Tensor):
        return ["tensor", value.detach().clone(), value.is_cuda]
    if type(value) in _PLAIN:
        return ["plain", value]
    if isinstance(value, dict):
        return ["dict", [[_encoded(key), _encoded(item)] for key, item in value.items()]]
    if isinstance(value, deque):
        return ["deque", list(map(_encoded, value)), value.maxlen]
    if type(value) in _COLLECTIONS.values():
        return [type(value).__name__, list(map(_encoded, value))]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if hasattr(value, "state_dict"):
        return ["state_dict", _encoded(value.state_dict())]
    if dataclasses.is_dataclass(value) or (
        callable(value) and type(value).__module__ != "builtins"
    ):
        return ["object", snapshot(value)]
    raise TypeError(f"a {type(value).__name__}")


def _decoded(encoded: list[Any], current: Any) -> Any:
    """`current` is what the new object holds there. Tensors and modules are filled in place."""
    kind, content, *more = encoded
    match kind:
        case "plain":
            return content
        case "array":
            return content.numpy().copy()[()] if more[0] else content.numpy().copy()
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
            generator = current or np.random.default_rng()
            generator.bit_generator.state = content
            return generator
        case "state_dict" | "object":
            if current is None:
                raise ValueError("an object in the checkpoint is missing: make it in __init__")
            if kind == "object":
                restore(current, content)
            else:
                current.load_state_dict(_decoded(content, None))
            return current
    earlier = list(current) if isinstance(current, list | tuple | deque) else []
    earlier += [None] * len(content)
    decoded = [_decoded(item, was) for item, was in zip(content, earlier, strict=False)]
    return deque(decoded, more[0]) if kind == "deque" else _COLLECTIONS[kind](decoded)
