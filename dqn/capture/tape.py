"""The CPU's counterpart of a CUDA graph: a list of kernel calls on memory that stays in place."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from dqn.capture.kernels import Call, bind, link
from dqn.capture.native.elementwise import FORMULAS
from dqn.capture.recording import (
    NotRepeatable,
    Operation,
    Place,
    convert,
    found,
    name_of,
    record,
    storages,
)
from dqn.common.errors import require

T = TypeVar("T")
CHECK_FACTOR = 8  # The function is recorded again at calls 8, 64, 512, ...


class Tape(Generic[T]):
    def __init__(self, function: Callable[..., T], arrays: Sequence[np.ndarray]) -> None:
        self._function = function
        self._inputs = [torch.from_numpy(array.copy()) for array in arrays]
        self._input_arrays = [tensor.numpy() for tensor in self._inputs]
        self._calls, self._next_check = 0, CHECK_FACTOR
        self._build()

    def _build(self) -> None:
        operations, self._result = record(self._function, self._inputs)
        self._outline = _outline(operations)
        kept = storages(convert(self._result, Tensor, Place.of))
        self._kernels = _bound(_without_unused(_without_constants(operations), kept), kept)
        made = storages([operation.results for operation in operations])
        self._borrowed = list(set().union(*(operation.reads() for operation in operations)) - made)
        self._addresses = list(map(UntypedStorage.data_ptr, self._borrowed))

    def __call__(self, *arrays: np.ndarray) -> T:
        for position, place in enumerate(self._input_arrays):
            place[...] = arrays[position]
        if self._addresses != list(map(UntypedStorage.data_ptr, self._borrowed)):
            self._build()  # `share_memory_`, for one, moves a tensor from under the kernels.
        self._calls += 1
        if self._calls == self._next_check:
            self._check()
        for kernel in self._kernels:
            kernel()
        return self._result

    def _check(self) -> None:
        """An edit that reads a counter, say, would otherwise go on with its first value."""
        self._next_check *= CHECK_FACTOR
        try:
            outline = _outline(record(self._function, self._inputs)[0])
        except NotRepeatable:
            outline = None
        require(
            outline == self._outline,
            "the network or the update reads a Python value that has changed since they were "
            "captured: keep it in a tensor that changes in place, or use capture=false",
        )


def _outline(operations: list[Operation]) -> list[Any]:
    """What two recordings of the same computation share: all but the memory that they made."""
    made = storages([operation.results for operation in operations])

    def describe(place: Place) -> Any:
        return place.layout if place.storage in made else (place.layout, place.storage)

    arguments = convert([[x.args, x.kwargs] for x in operations], float, repr)  # NaN != NaN
    return [[x.operator for x in operations], convert(arguments, Place, describe)]


def _without_constants(operations: list[Operation]) -> list[Operation]:
    """Drops those whose results never vary, such as zeros: the recording's own will do."""
    changed = storages([operation.written for operation in operations])
    constant: set[UntypedStorage] = set()
    varying = []
    for operation in operations:
        name = name_of(operation.operator)
        reads_only_a_shape = "::" not in name and (
            name.startswith("new_") or name.endswith("_like")
        )
        writes = operation.writes()
        if (reads_only_a_shape or operation.reads() <= constant) and not writes & changed:
            constant |= writes
        else:
            varying.append(operation)
    return varying


def _without_unused(operations: list[Operation], kept: set[UntypedStorage]) -> list[Operation]:
    needed, used = set(kept), []
    for operation in reversed(operations):
        if operation.written or operation.writes() & needed:
            results = [x if x and x.storage in needed else None for x in operation.results]
            needed |= operation.reads()
            used.append(operation._replace(results=results))
    return used[::-1]


def _bound(operations: list[Operation], kept: set[UntypedStorage]) -> list[Call]:
    """The kernel calls. A result takes over memory that is done with, and so still in the cache."""
    reads = [operation.reads() for operation in operations]
    last_read = {storage: index for index, each in enumerate(reads) for storage in each}
    home: dict[UntypedStorage, UntypedStorage] = {}
    free: dict[int, list[UntypedStorage]] = defaultdict(list)  # by size

    def tensor(place: Place) -> Tensor:
        return place.tensor(home.get(place.storage, place.storage))

    kernels = []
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
        kernels += bind(operation.operator, *convert(arguments, Place, tensor))
        for storage in done:
            free[storage.nbytes()].append(home[storage])
    return link(kernels)


def _may_overwrite(operation: Operation, storage: UntypedStorage) -> bool:
    """Whether each result depends on just the number in `storage` whose place it would take."""
    if name_of(operation.operator) not in FORMULAS:
        return False
    [result] = operation.results
    return all(
        result and (x.dtype, x.layout) == (result.dtype, result.layout)
        for x in found([operation.args, operation.kwargs], Place)
        if x.storage is storage
    )
