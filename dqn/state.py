"""How each part of a run says what a checkpoint must hold."""

from typing import Any

import numpy as np
import torch


class Stateful:
    """Saves the attributes named in STATE: tensors, arrays, plain data and other such parts."""

    STATE: tuple[str, ...] = ()

    def state_dict(self) -> Any:
        return {name: _state_of(getattr(self, name)) for name in self.STATE}

    def load_state_dict(self, state: Any) -> None:
        for name in self.STATE:
            part = getattr(self, name)
            if (loaded := _loaded(part, state[name])) is not part:
                setattr(self, name, loaded)


def _state_of(part: Any) -> Any:
    if hasattr(part, "state_dict"):
        return part.state_dict()
    if _holds_parts(part):
        return {str(key): each.state_dict() for key, each in _items(part)}
    return part


def _loaded(part: Any, state: Any) -> Any:
    if hasattr(part, "load_state_dict"):
        part.load_state_dict(state)
    elif _holds_parts(part):
        for key, each in _items(part):
            if str(key) in state:
                each.load_state_dict(state[str(key)])
    elif isinstance(part, torch.Tensor):
        part.detach().copy_(state)  # in place, since other tensors may be views of it
    else:
        return np.asarray(state).copy() if isinstance(part, np.ndarray) else state
    return part


def _items(parts: dict | list) -> Any:
    return parts.items() if isinstance(parts, dict) else enumerate(parts)


def _holds_parts(value: Any) -> bool:
    is_filled = isinstance(value, dict | list) and bool(value)
    return is_filled and all(hasattr(each, "state_dict") for _, each in _items(value))
