"""A function's kernels as one CUDA graph, which a single call launches."""

import gc
from collections.abc import Callable, Sequence

import numpy as np
import torch

from dqn.transfer import to_device, writable

WARM_UP_CALLS = 3  # cuBLAS and cuDNN set themselves up in the first calls, which no graph can hold.


class CudaGraph[T]:
    def __init__(
        self, function: Callable[..., T], arrays: Sequence[np.ndarray], device: torch.device
    ) -> None:
        self._function, self._device = function, device
        self._inputs = [to_device(array, device) for array in arrays]
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        self._calls = 0

    def __call__(self, *arrays: np.ndarray) -> T:
        self._calls += 1
        with torch.cuda.device(self._device):
            for tensor, array in zip(self._inputs, arrays, strict=True):
                writable(tensor)[...] = array
            if self._calls <= WARM_UP_CALLS:
                return self._warm_up()
            if self._calls == WARM_UP_CALLS + 1:
                self._result = self._capture()
            self._graph.replay()
        return self._result

    def _capture(self) -> T:
        """Nothing runs yet. To free an older graph or tensor in the middle would spoil this one."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(self._graph, stream=self._stream):
                return self._function(*self._inputs)
        finally:
            if was_collecting:
                gc.enable()

    def _warm_up(self) -> T:
        """A real call, on the stream that the capture will use."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*self._inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result
