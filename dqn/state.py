"""How each part of a run says what a checkpoint must hold."""

from typing import Any

import numpy as np
import torch


class Stateful:
    """Saves the attributes named in STATE: tensors, arrays, plain data and other such parts."""

    STATE: tuple[str, ...] = ()

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in self.STATE}
        return {
            name: part.state_dict() if hasattr(part, "state_dict") else part
            for name, part in parts.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.STATE:
            part = getattr(self, name)
            if hasattr(part, "load_state_dict"):
                part.load_state_dict(state[name])
            elif isinstance(part, torch.Tensor):
                part.copy_(state[name])  # in place, since other tensors may be views of it
            elif isinstance(part, np.ndarray):
                setattr(self, name, np.asarray(state[name]).copy())
            else:
                setattr(self, name, state[name])
