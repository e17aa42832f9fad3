"""The CPU's counterpart of a CUDA graph: a list of kernel calls on memory that stays in place."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor, UntypedStorage, fx

from dqn.capture.binding import Bound, bind, link
from dqn.capture.checking import check_kernels
from dqn.capture.native.elementwise import FORMULAS
from dqn.capture.pruning import pruned
from dqn.capture.recording import (
    Operation,
    Region,
    convert,
    found,
    name_of,
    putting_back,
    record,
    storages,
)


class Tape:
    def __init__(self, graph: fx.GraphModule, inputs: Sequence[Tensor]) -> None:
        operations, self.outputs, state = record(graph, inputs)
        kept = storages(convert(self.outputs, Tensor, Region.of))
        bound = list(_bound(pruned(operations, kept), kept))
        self._calls = link(bound)
        with putting_back(state):
            check_kernels(bound)

    def __call__(self) -> Sequence[Any]:
        for call in self._calls:
            call()
        return self.outputs


def _bound(operations: list[Operation], kept: set[UntypedStorage]) -> Iterator[Bound]:
    """The kernel calls. A result takes over memory that is done with, and so still in the cache."""
    reads = [operation.reads() for operation in operations]
    last_read = {storage: index for index, each in enumerate(reads) for storage in each}
    home: dict[UntypedStorage, UntypedStorage] = {}
    free: dict[int, list[UntypedStorage]] = defaultdict(list)  # by size

    def tensor(region: Region) -> Tensor:
        return region.tensor(home.get(region.storage, region.storage))

    for index, operation in enumerate(operations):
        done = [x for x in reads[index] if x in home and last_read[x] == index]
        for storage in storages(operation.results) - kept:
            if own := next((x for x in done if _may_overwrite(operation, x)), None):
                home[storage] = home[own]
                done.remove(own)
            else:
                spare = free[storage.nbytes()]
                home[storage] = spare.pop() if spare else storage
        arguments = [operation.args, operation.kwargs, operation.results]
        yield from bind(operation.operator, *convert(arguments, Region, tensor))
        for storage in done:
            free[storage.nbytes()].append(home[storage])


def _may_overwrite(operation: Operation, storage: UntypedStorage) -> bool:
    """Whether each result depends on just the number in `storage` whose place it would take."""
    if name_of(operation.operator) not in FORMULAS:
        return False
    [result] = operation.results
    return all(
        result and (x.dtype, x.layout) == (result.dtype, result.layout)
        for x in found([operation.args, operation.kwargs], Region)
        if x.storage is storage
    )
