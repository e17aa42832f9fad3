"""From NumPy arrays to tensors on any device, without waiting for it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.state import Stateful


class OnDevice(Stateful):
    """A function of tensors, called with arrays."""

    def __init__(
        self, function: Callable[..., Any], device: torch.device, name: str = "a function"
    ) -> None:
        self.function, self.device, self.name = function, device, name

    def __call__(self, *arrays: np.ndarray) -> Any:
        # A dead unit's moments decay into subnormal numbers, which CPUs compute slowly.
        torch.set_flush_denormal(True)
        try:
            return self.run(*arrays)
        finally:
            torch.set_flush_denormal(False)

    def run(self, *arrays: np.ndarray) -> Any:
        return self.function(*(to_device(array, self.device) for array in arrays))


type Runner = type[OnDevice]  # itself, or `dqn.capture.Captured`


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """CUDA has read the array by the time this returns, so it may be reused."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def to_host(tensor: Tensor) -> np.ndarray:
    return _same_memory(tensor) if tensor.is_cpu else tensor.cpu().numpy()


@lru_cache(maxsize=1)  # A captured function gives the same tensor each time.
def _same_memory(tensor: Tensor) -> np.ndarray:
    return tensor.numpy()


def writable(tensor: Tensor) -> Any:
    """`writable(tensor)[index] = array` stores an array. On the CPU, NumPy does it quickest."""
    return tensor.numpy() if tensor.is_cpu else _Remote(tensor)


class _Remote:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __setitem__(self, index: Any, array: Any) -> None:
        tensor, array = self.tensor, np.array(array)
        if isinstance(index, np.ndarray):
            values = to_device(array, tensor.device).to(tensor.dtype)
            tensor[to_device(index, tensor.device)] = values
        else:
            tensor[index].copy_(torch.from_numpy(array), non_blocking=True)
