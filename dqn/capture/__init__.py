"""Runs a function of tensors once, and from then on repeats its operators without its Python.

On a small network nearly all of PyTorch's time goes on Python, autograd and allocation. A GPU
avoids that with a CUDA graph, and the CPU here with a tape. Nothing else in `dqn` depends on how.
"""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from dqn.capture.cuda import CudaGraph
from dqn.capture.recording import NotRepeatable
from dqn.capture.tape import Tape
from dqn.common.errors import UserError
from dqn.transfer import to_device

T = TypeVar("T")


class Captured(Generic[T]):
    """`function`, called with arrays in place of tensors. Each result overwrites the last.

    It may read and write other tensors, so long as none is replaced by a new one. `capture` is as
    in the config: None captures where that is known to be safe.
    """

    def __init__(
        self, function: Callable[..., T], device: torch.device, capture: bool | None
    ) -> None:
        self.function, self.device, self.capture = function, device, capture
        self._recordings: dict[tuple[Any, ...], Callable[..., T]] = {}

    def __call__(self, *arrays: np.ndarray) -> T:
        """The first array's shape must settle the others'."""
        key = (arrays[0].shape, threading.get_ident())  # Threads must not share a tape's memory.
        if key not in self._recordings:
            self._recordings[key] = self._record(arrays)
        return self._recordings[key](*arrays)

    def eagerly(self, *arrays: np.ndarray) -> T:
        return self.function(*(to_device(array, self.device) for array in arrays))

    def forget(self) -> None:
        self._recordings.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy records anew, since a tape is bound to the original's memory."""
        return Captured, (self.function, self.device, self.capture)

    def _record(self, arrays: tuple[np.ndarray, ...]) -> Callable[..., T]:
        if self.device.type == "cuda" and self.capture:
            return CudaGraph(self.function, arrays, self.device)
        if self.device.type == "cpu" and self.capture is not False:
            try:
                return Tape(self.function, arrays)
            except NotRepeatable as error:
                if self.capture:
                    raise UserError(f"capture=true, but {error}: use capture=false") from None
        return Captured(self.function, self.device, False).eagerly  # of a copy, to make no cycle
