"""Matrix products. Each result is its start plus its terms in order, whatever the tiles are."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dqn.capture.native.copying import copy
from dqn.capture.native.loops import Kernel, Variable, View
from dqn.capture.native.values import multiply_add, only_if

# A matrix of more numbers than this does not stay in the cache, and is read in bands of rows.
CACHED, BAND = 200_000, 32


def baddbmm(code: Kernel, out: Tensor, bias: Tensor, left: Tensor, right: Tensor) -> None:
    rows, (terms, columns) = left.shape[-2], right.shape[-2:]
    bias = bias.expand_as(out)
    if right.stride(-1) != 1 and 2 * rows * (terms + columns) < terms * columns:
        flipped = out.new_empty(out.mT.shape)  # The two small matrices are cheaper to transpose.
        products(code, flipped, bias.mT, right.mT, left.mT)
        copy(code, out, flipped.mT)
    elif right.stride(-1) == 1 and terms * columns > CACHED and rows <= BAND:
        copy(code, out, bias)
        products(code, out, out, left, right, BAND)
    else:
        products(code, out, bias, left, right)


def bmm(code: Kernel, out: Tensor, left: Tensor, right: Tensor) -> None:
    baddbmm(code, out, out.new_zeros(()), left, right)


def onednn_linear(code: Kernel, out: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> None:
    only_if(x.dim() == 2 and rest[0] is None and rest[1] == "none")
    bmm(code, out, x, weight.T)


def products(
    code: Kernel, out: Tensor, start: Tensor, left: Tensor, right: Tensor, band: int = 0
) -> None:
    """out = start + left @ right. With `out` as `start`, products that share a place add up."""
    only_if(out.dtype == torch.float32 and (out.stride(-1) == 1 or out.shape[-1] == 1))
    terms, columns = right.shape[-2:]
    only_if(columns > 1 or terms <= 512)  # One column fills only one lane.
    # A tile is two registers wide. AVX-512 has 32 of them, and other processors may have 16.
    width = min(2 * code.vector_bytes // out.element_size(), columns)
    heights = (8, 10, 9, 7, 6) if code.vector_bytes == 64 else (4, 5, 6)
    height = min(heights, key=lambda height: -out.shape[-2] % height)  # the best fit
    # A transposed matrix is gathered once for all the tiles that share its columns.
    packed = code.view(right.new_empty(terms, width)) if right.stride(-1) != 1 else None
    for to, first, a, b in code.each([out, start, left, right], inner=2):
        for term, deep in code.blocks(terms, band or terms):
            for column, wide in code.blocks(columns, width):
                panel = b.narrow(0, term, deep).narrow(1, column, wide)
                if packed:
                    panel = _pack(code, panel, packed.narrow(1, 0, wide))
                for row, high in code.blocks(to.shape[0], height):
                    tile, begin = (
                        x.narrow(0, row, high).narrow(1, column, wide) for x in (to, first)
                    )
                    factors = a.narrow(0, row, high).narrow(1, term, deep)
                    _tile(code, tile, begin, factors, panel, band)


def _tile(code: Kernel, out: View, start: View, left: View, right: View, band: int) -> None:
    """All of its sums stay in registers from the first term to the last."""
    rows = range(out.shape[0])
    sums = [[Variable(code, part.load()) for part in _registers(start[row])] for row in rows]
    for term in code.range(right.shape[0]):
        weights = [part.load() for part in _registers(right[term])]
        for part in _registers(right[term + band]) if band else ():
            part.prefetch()
        column = left.narrow(1, term, 1)
        for row in rows:
            x = column[row].load()
            for total, weight in zip(sums[row], weights, strict=True):
                total.set(multiply_add(x, weight, total.get()))
    for row in rows:
        for part, total in zip(_registers(out[row]), sums[row], strict=True):
            part.store(total.get())


def _pack(code: Kernel, panel: View, packed: View) -> View:
    for term in code.range(panel.shape[0]):
        for to, origin in zip(_registers(packed[term]), _registers(panel[term]), strict=True):
            to.store(origin.load())
    return packed


def _registers(row: View) -> list[View]:
    lanes, [length] = row.code.vector_bytes // 4, row.shape
    return [row.narrow(0, start, min(lanes, length - start)) for start in range(0, length, lanes)]


KERNELS: dict[str, Callable[..., None]] = {
    "_linear_pointwise": onednn_linear,
    "addmm": baddbmm,
    "baddbmm": baddbmm,
    "bmm": bmm,
    "mm": bmm,
}
