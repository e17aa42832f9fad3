"""A recording's kernels as one CUDA graph, which a single call launches."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage, fx

from dqn.capture.causes import NotRepeatable
from dqn.capture.checking import require_close
from dqn.capture.collector import collector_paused
from dqn.capture.pruning import pruned
from dqn.capture.recording import Operation, Region, convert, found, putting_back, record, storages

STREAMS = 8


class CudaGraph:
    def __init__(self, graph: fx.GraphModule, inputs: Sequence[Tensor]) -> None:
        """Every call that this makes is undone."""
        recorded, outputs, state = record(graph, inputs)
        operations = pruned(recorded, storages(convert(outputs, Tensor, Region.of)))
        if any(
            x.device.type != "cuda" for each in operations for x in each.reads() | each.writes()
        ):
            # The graph would hold the value that it has now.
            raise NotRepeatable("a tensor is on the CPU", "make it on the batch's device")
        self._device = next(x.device for x in inputs if x.is_cuda)
        with torch.cuda.device(self._device):
            streams = [torch.cuda.Stream() for _ in range(STREAMS)]
            with putting_back(state):
                expected = [x.detach().clone() for x in found([graph(*inputs), state], Tensor)]
            with putting_back(state):  # cuBLAS and cuDNN set up each stream in its first call.
                _launch(operations, streams)
            self._graph = torch.cuda.CUDAGraph()
            # To free an older graph or tensor in the middle would spoil this one.
            with collector_paused(), torch.cuda.graph(self._graph):
                self._homes = homes = _launch(operations, streams)
        self._constants = operations  # The graph reads their memory.
        self.outputs = [
            _tensor(Region.of(x), homes)
            if torch.is_tensor(x) and x.untyped_storage() in homes
            else x
            for x in outputs
        ]
        with putting_back(state):
            for got, wanted in zip(found([self(), state], Tensor), expected, strict=True):
                # The same kernels, but some add in an order that varies, which Adam magnifies.
                require_close(got, wanted, "the CUDA graph", share=0.05)

    def __call__(self) -> Sequence[Any]:
        self._graph.replay()
        return self.outputs


def _launch(
    operations: Sequence[Operation], streams: Sequence[torch.cuda.Stream]
) -> dict[UntypedStorage, UntypedStorage]:
    """Returns the memory that stands for each recorded result.

    One kernel of a small network leaves most of a GPU idle, so those that do not depend on each
    other, such as the target's forward pass and the online one, go to different streams.
    """
    main = torch.cuda.current_stream()
    homes: dict[UntypedStorage, UntypedStorage] = {}
    events: list[torch.cuda.Event] = []
    latest = [-1] * len(streams)  # the operation that each stream ends with
    for stream in streams:
        stream.wait_stream(main)
    for operation, earlier in zip(operations, dependencies(operations), strict=True):
        lane = latest.index(max(earlier.intersection(latest), default=min(latest)))
        for other in earlier - {latest[lane]}:
            streams[lane].wait_event(events[other])
        args, kwargs = convert(
            [operation.args, operation.kwargs], Region, lambda x: _tensor(x, homes)
        )
        with torch.cuda.stream(streams[lane]):
            result = operation.operator(*args, **kwargs)
        results = result if isinstance(result, tuple | list) else [result]
        for region, tensor in zip(operation.results, results, strict=False):
            if region is not None:
                homes[region.storage] = tensor.untyped_storage()
        latest[lane] = len(events)
        events.append(streams[lane].record_event())
    for stream in streams:
        main.wait_stream(stream)
    return homes


def dependencies(operations: Sequence[Operation]) -> list[set[int]]:
    """For each operation, the positions of the earlier ones that it must wait for."""
    writer: dict[UntypedStorage, int] = {}
    readers: dict[UntypedStorage, set[int]] = defaultdict(set)  # since it was last written
    needed = []
    for position, operation in enumerate(operations):
        reads, writes = operation.reads(), operation.writes()
        earlier = {writer[storage] for storage in reads | writes if storage in writer}
        for storage in reads:
            readers[storage].add(position)
        for storage in writes:
            earlier |= readers.pop(storage, set())
            writer[storage] = position
        needed.append(earlier - {position})
    return needed


def _tensor(region: Region, homes: dict[UntypedStorage, UntypedStorage]) -> Tensor:
    return region.tensor(homes.get(region.storage, region.storage))
