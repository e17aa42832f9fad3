"""Runs a function of tensors once, and from then on repeats its operators without its Python.

On a small network nearly all of PyTorch's time goes on Python, autograd and allocation. A GPU
avoids that with a CUDA graph, and the CPU here with a tape. Nothing else in `dqn` depends on how.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import torch

from dqn.capture.cuda import CudaGraph
from dqn.capture.recording import NotRepeatable, TooLarge
from dqn.capture.tape import Tape
from dqn.common.errors import require
from dqn.transfer import to_device

T = TypeVar("T")


class Captured(Generic[T]):
    """`function`, called with arrays in place of tensors. Each result overwrites the last.

    It may read and write other tensors, so long as none is replaced by a new one. `capture` is as
    in the config: None captures on the CPU, if the function allows it.
    """

    def __init__(
        self, function: Callable[..., T], device: torch.device, capture: bool | None
    ) -> None:
        self.function, self.device, self.capture = function, device, capture
        self._for_shape: dict[tuple[int, ...], Callable[..., T]] = {}

    def __call__(self, *arrays: np.ndarray) -> T:
        """The first array's shape must settle the others'."""
        shape = arrays[0].shape
        if shape not in self._for_shape:
            self._for_shape[shape] = self._record(arrays)
        return self._for_shape[shape](*arrays)

    def _record(self, arrays: tuple[np.ndarray, ...]) -> Callable[..., T]:
        if self.device.type == "cuda" and self.capture:
            return CudaGraph(self.function, arrays, self.device)
        if self.device.type == "cpu" and self.capture is not False:
            try:
                return Tape(self.function, arrays)
            except NotRepeatable as error:
                require(not self.capture, f"capture=true, but {error}: use capture=false")
                if not isinstance(error, TooLarge):
                    warnings.warn(f"not captured, and so slower: {error}", stacklevel=1)
        return partial(eagerly, self.function, self.device)


def eagerly(function: Callable[..., T], device: torch.device, *arrays: np.ndarray) -> T:
    return function(*(to_device(array, device) for array in arrays))
