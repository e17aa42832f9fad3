"""A graph's kernels as one CUDA graph, which a single call launches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from dqn.capture.checking import require_close
from dqn.capture.collector import collector_paused
from dqn.capture.recording import found, putting_back, record

WARM_UP_CALLS = 3  # cuBLAS and cuDNN set themselves up in the first calls, which no graph can hold.


class CudaGraph:
    def __init__(self, graph: fx.GraphModule, inputs: Sequence[Tensor]) -> None:
        """Every call that this makes is undone."""
        self._device = inputs[0].device
        state = record(graph, inputs).state
        with torch.cuda.device(self._device):
            stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_CALLS):
                    with putting_back(state):
                        expected = [x.clone() for x in found([graph(*inputs), state], Tensor)]
            torch.cuda.current_stream().wait_stream(stream)
            self.outputs = self._capture(graph, inputs, stream)
        with putting_back(state):
            for got, wanted in zip(found([self(), state], Tensor), expected, strict=True):
                # The same kernels, but some add in an order that varies, which Adam magnifies.
                require_close(got, wanted, "the CUDA graph", share=0.05)

    def __call__(self) -> Sequence[Any]:
        with torch.cuda.device(self._device):
            self._graph.replay()
        return self.outputs

    def _capture(self, graph: fx.GraphModule, inputs: Sequence[Tensor], stream: Any) -> Any:
        """Nothing runs yet. To free an older graph or tensor in the middle would spoil this one."""
        with collector_paused(), torch.cuda.graph(self._graph, stream=stream):
            return graph(*inputs)
