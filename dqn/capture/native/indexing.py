"""Operators that read or write at places that a tensor names. Every index is checked."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dqn.capture.native.copying import copy
from dqn.capture.native.loops import Kernel, View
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
    for own, named in _pairs(code, axis, index, out, x):
        own.store(named.load())


def _scatter(
    adds: bool, code: Kernel, out: Tensor, x: Tensor, axis: int, index: Tensor, source: Any
) -> None:
    only_if(out.is_floating_point() or not adds)
    if not isinstance(source, Tensor):
        source = out.new_full((), source).expand_as(index)
    if out is not x:
        copy(code, out, x)
    for own, named in _pairs(code, axis, index, source, out):
        named.store(named.load() + own.load() if adds else own.load())


def _pairs(
    code: Kernel, axis: int, index: Tensor, own: Tensor, table: Tensor
) -> Iterator[Sequence[View]]:
    """Each place of `own`, with the place in `table` that `index` names along `axis`."""
    only_if(index.dtype == torch.int64 and own.dim() == table.dim() == index.dim() > 0)
    axis %= index.dim()
    is_lookup = axis < index.dim() - 1 and index.stride(-1) == 0
    if is_lookup and own.stride(-1) == table.stride(-1) == 1:  # Whole rows move together.
        tensors = [x.movedim(axis, -2)[..., : index.shape[-1]] for x in (index, own, table)]
        for places, rows, choices in code.each(tensors, inner=2):
            for at in code.range(places.shape[0]):
                place = code.checked(places[at][0].load(), choices.shape[0])
                yield from code.along([rows[at], choices[place]])
        return
    # The index comes first: along the other axes, the rest may be longer than it.
    for places, row, choices in code.each([x.movedim(axis, -1) for x in (index, own, table)], 1):
        for at in code.range(places.shape[0]):
            yield row[at], choices[code.checked(places[at].load(), choices.shape[0])]


KERNELS: dict[str, Callable[..., None]] = {
    "embedding": embedding,
    "gather": gather,
    "index_select": index_select,
    "scatter": partial(_scatter, False),
    "scatter_add": partial(_scatter, True),
}
