"""Operators that work along one axis of a tensor."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from dqn.capture.native.functions import exp, log
from dqn.capture.native.loops import Kernel, Variable, View
from dqn.capture.native.values import Value, intrinsic, maximum, minimum, only_if, where

Combine = Callable[[Value, Value], Value]


def total(
    term: Callable[..., Value], *rows: View, combine: Combine = operator.add, start: float = 0
) -> Value:
    """The sum of `term` over the rows' places."""
    code, [length] = rows[0].code, rows[0].shape
    lanes = min(code.lanes(rows), length)
    first = code.constant(start, _precise_enough(rows[0].dtype, length // lanes))
    sums = {size: Variable(code, first.spread(size)) for size in (lanes, length % lanes) if size}
    for parts in code.along(rows):
        so_far = sums[parts[0].shape[0]]
        so_far.set(combine(so_far.get(), term(*(part.load() for part in parts)).to(first.dtype)))
    return reduce(combine, (x.get().across_lanes(combine) for x in sums.values())).to(rows[0].dtype)


@dataclass
class Reduction:
    """finish(the terms along one axis combined, their number)"""

    combine: Combine = operator.add
    start: float = 0
    term: Callable[[Value], Value] = lambda x: x
    finish: Callable[[Value, int], Value] = lambda x, _: x

    def __call__(
        self, code: Kernel, out: Tensor, x: Tensor, axes: Any = None, keepdim: bool = False
    ) -> None:
        if not axes and x.is_contiguous():  # All of it, as one row.
            out, x, axes, keepdim = out.view(1), x.flatten(), [0], True
        only_if(x.dim() and x.is_floating_point() and len(axes or ()) == 1)
        [axis] = axes
        tensors = _axis_last(axis, [out if keepdim else out.unsqueeze(axis), x])
        if x.stride(axis) == 1:
            for to, row in code.each(tensors, inner=1):
                result = total(self.term, row, combine=self.combine, start=self.start)
                to.store(self.finish(result, x.shape[axis]))
            return
        first = code.constant(self.start, _precise_enough(x.dtype, x.shape[axis]))
        for to, rows in code.vectors(tensors, inner=1):
            so_far = Variable(code, first.spread(to.shape[0]))
            for place in code.range(x.shape[axis]):
                term = self.term(rows.narrow(1, place, 1).load())
                so_far.set(self.combine(so_far.get(), term.to(first.dtype)))
            to.store(self.finish(so_far.get(), x.shape[axis]))


def vector_norm(
    code: Kernel, out: Tensor, x: Tensor, order: float = 2, axes: Any = None, keepdim: bool = False
) -> None:
    only_if(order == 2)
    norm = Reduction(term=lambda x: x * x, finish=lambda x, _: intrinsic("sqrt", x))
    norm(code, out, x, axes, keepdim)


def argmax(
    code: Kernel, out: Tensor, x: Tensor, axis: int | None = None, keepdim: bool = False
) -> None:
    greatest(code, None, out, x, axis, keepdim)


def greatest(
    code: Kernel,
    values: Tensor | None,
    places: Tensor | None,
    x: Tensor,
    axis: int | None,
    keepdim: bool = False,
) -> None:
    """The first of the greatest, where NaN is greater than all."""
    only_if(isinstance(axis, int) and x.dim() and x.is_floating_point())
    assert axis is not None
    only_if(x.shape[axis] <= 64)  # One place at a time is slow on longer rows.
    results = [y if keepdim else y.unsqueeze(axis) for y in (values, places) if y is not None]
    for *to, row in code.each(_axis_last(axis, [*results, x]), 1):
        best = Variable(code, row[0].load())
        best_place = Variable(code, code.constant(0, torch.int64))
        for place in code.range(row.shape[0] - 1):
            value, so_far = row[place + 1].load(), best.get()
            is_number = so_far <= so_far  # false for NaN alone
            wins = is_number & ((value > so_far) | value.differs(value))
            best.set(where(wins, value, so_far))
            best_place.set(where(wins, place + 1, best_place.get()))
        for result in to:
            result.store((best_place if result.dtype == torch.int64 else best).get())


def searchsorted(
    code: Kernel, out: Tensor, edges: Tensor, x: Tensor, *, right: bool = False
) -> None:
    """By bisection with PyTorch's own probes, so that even a row with NaN gives the same."""
    only_if(edges.dtype == x.dtype and edges.dim() == x.dim() and edges.numel())
    count = edges.shape[-1]
    for to, row, values in code.each([out, edges, x], inner=1):
        for at in code.range(values.shape[0]):
            value = values[at].load()
            low, high = (Variable(code, code.constant(n, torch.int64)) for n in (0, count))
            for _ in code.range(count.bit_length()):
                start, end = low.get(), high.get()
                middle = (start + end) >> 1
                edge = row[where(middle < count, middle, 0)].load()
                is_above = (start >= end) | (edge > value if right else edge >= value)
                low.set(where(is_above, start, middle + 1))
                high.set(where(is_above, middle, end))
            to[at].store(low.get())


def softmax(code: Kernel, out: Tensor, x: Tensor, axis: int, half_to_float: bool) -> None:
    for to, row in _dense_rows(code, axis, out, x):
        top = total(lambda x: x, row, combine=maximum, start=-math.inf)
        for part, values in code.along([to, row]):
            part.store(exp(values.load() - top))
        share = 1 / total(lambda x: x, to)
        for [part] in code.along([to]):
            part.store(part.load() * share)


def log_softmax(code: Kernel, out: Tensor, x: Tensor, axis: int, half_to_float: bool) -> None:
    for to, row in _dense_rows(code, axis, out, x):
        top = total(lambda x: x, row, combine=maximum, start=-math.inf)
        log_sum = log(total(lambda x, top=top: exp(x - top), row))
        for part, values in code.along([to, row]):
            part.store(values.load() - top - log_sum)


def softmax_backward(
    code: Kernel, out: Tensor, gradient: Tensor, result: Tensor, axis: int, dtype: Any
) -> None:
    for to, slopes, shares in _dense_rows(code, axis, out, gradient, result):
        mean = total(operator.mul, slopes, shares)
        for part, slope, share in code.along([to, slopes, shares]):
            part.store((slope.load() - mean) * share.load())


def log_softmax_backward(
    code: Kernel, out: Tensor, gradient: Tensor, result: Tensor, axis: int, dtype: Any
) -> None:
    for to, slopes, logs in _dense_rows(code, axis, out, gradient, result):
        whole = total(lambda slope: slope, slopes)
        for part, slope, log_share in code.along([to, slopes, logs]):
            part.store(slope.load() - exp(log_share.load()) * whole)


def _dense_rows(code: Kernel, axis: int, *tensors: Tensor) -> Iterator[list[View]]:
    only_if(all(x.dim() and x.dtype == torch.float32 and x.stride(axis) <= 1 for x in tensors))
    return code.each(_axis_last(axis, tensors), inner=1)


def _accumulate(combine: Combine, code: Kernel, out: Tensor, x: Tensor, axis: int) -> None:
    only_if(x.dim() and x.is_floating_point())
    for to, row in code.each(_axis_last(axis, [out, x]), inner=1):
        running = Variable(code, row[0].load().to(torch.float64))  # as PyTorch's is
        to[0].store(running.get())
        for place in code.range(row.shape[0] - 1):
            running.set(combine(running.get(), row[place + 1].load().to(torch.float64)))
            to[place + 1].store(running.get())


def layer_norm(
    code: Kernel,
    out: Tensor,
    means: Tensor | None,
    scales: Tensor | None,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> None:
    only_if(len(shape) == 1 and weight is None and bias is None and out is not None)
    kept = [x.new_empty(*x.shape[:-1], 1) if each is None else each for each in (means, scales)]
    for to, row, to_mean, to_scale in code.each([out, x, *kept], inner=1):
        mean = total(lambda x: x, row) / shape[0]
        variance = total(lambda x, mean=mean: (x - mean) * (x - mean), row) / shape[0]
        to_mean.store(mean)
        to_scale.store(scale := 1 / intrinsic("sqrt", variance + eps))
        for part, values in code.along([to, row]):
            part.store((values.load() - mean) * scale)


def layer_norm_backward(
    code: Kernel,
    out: Tensor,
    for_weight: Tensor | None,
    for_bias: Tensor | None,
    gradient: Tensor,
    x: Tensor,
    shape: Sequence[int],
    means: Tensor,
    scales: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> None:
    only_if(len(shape) == 1 and weight is None and bias is None)
    for to, slopes, row, *kept in code.each([out, gradient, x, means, scales], inner=1):
        mean, scale = (each.load() for each in kept)
        shift = total(lambda slope: slope, slopes) / shape[0]
        stretch = total(lambda slope, x, mean=mean: slope * (x - mean), slopes, row)
        stretch = stretch * scale * scale / shape[0]
        for part, slope, values in code.along([to, slopes, row]):
            part.store((slope.load() - shift - (values.load() - mean) * stretch) * scale)


def _precise_enough(dtype: torch.dtype, terms: int) -> torch.dtype:
    """A long running sum drifts in float32, where PyTorch's cascade of short ones does not."""
    return dtype if terms <= 256 else torch.float64


def _axis_last(axis: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.movedim(axis, -1) for tensor in tensors]


KERNELS: dict[str, Callable[..., None]] = {
    "_log_softmax": log_softmax,
    "_log_softmax_backward_data": log_softmax_backward,
    "_softmax": softmax,
    "_softmax_backward_data": softmax_backward,
    "amax": Reduction(maximum, -math.inf),
    "amin": Reduction(minimum, math.inf),
    "argmax": argmax,
    "cumprod": partial(_accumulate, operator.mul),
    "cumsum": partial(_accumulate, operator.add),
    "linalg_vector_norm": vector_norm,
    "max": greatest,
    "mean": Reduction(finish=operator.truediv),
    "native_layer_norm": layer_norm,
    "native_layer_norm_backward": layer_norm_backward,
    "searchsorted": searchsorted,
    "sum": Reduction(),
}
