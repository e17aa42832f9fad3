"""Operators that read or write at places that a tensor names. Every index is checked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dqn.capture.native.elementwise import copy
from dqn.capture.native.loops import Kernel
from dqn.capture.native.values import only_if


def embedding(code: Kernel, out: Tensor, table: Tensor, index: Tensor, *for_backward: Any) -> None:
    only_if(index.dtype == torch.int64)
    rows = code.view(table)
    for to, place in code.each([out, index.unsqueeze(-1)], inner=1):
        row = rows[code.checked(place.load(), len(table))]
        for part, origin in code.along([to, row]):
            part.store(origin.load())


def index_select(code: Kernel, out: Tensor, table: Tensor, axis: int, index: Tensor) -> None:
    only_if(axis == 0 and index.dim() == 1 and table.dim() and table.numel())
    only_if(table.is_contiguous() and out.is_contiguous() and len(index))
    embedding(code, out.view(len(index), -1), table.view(len(table), -1), index)


def gather(code: Kernel, out: Tensor, x: Tensor, axis: int, index: Tensor) -> None:
    for places, to, row in code.each(_rows(axis, index, out, x), inner=1):
        for column in code.range(places.shape[0]):
            to[column].store(row[code.checked(places[column].load(), row.shape[0])].load())


def _scatter(
    adds: bool, code: Kernel, out: Tensor, x: Tensor, axis: int, index: Tensor, source: Any
) -> None:
    only_if(isinstance(source, Tensor) and (out.is_floating_point() or not adds))
    if out is not x:
        copy(code, out, x)
    for places, row, values in code.each(_rows(axis, index, out, source), inner=1):
        for column in code.range(places.shape[0]):
            to = row[code.checked(places[column].load(), row.shape[0])]
            value = values[column].load()
            to.store(to.load() + value if adds else value)


def _rows(axis: int, index: Tensor, *others: Tensor) -> list[Tensor]:
    """The index comes first: along the other axes, the rest may be longer than it."""
    only_if(index.dtype == torch.int64 and all(x.dim() == index.dim() > 0 for x in others))
    return [tensor.movedim(axis, -1) for tensor in (index, *others)]


KERNELS: dict[str, Callable[..., None]] = {
    "embedding": embedding,
    "gather": gather,
    "index_select": index_select,
    "scatter": partial(_scatter, False),
    "scatter_add": partial(_scatter, True),
}
