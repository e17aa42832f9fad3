"""Operators that only move or fill in numbers."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from dqn.capture.native.loops import Kernel
from dqn.capture.native.values import only_if


def copy(code: Kernel, out: Tensor, source: Tensor | float) -> None:
    if isinstance(source, Tensor):
        for to, origin in code.vectors([out, source.expand_as(out)]):
            to.store(origin.load())
    else:
        for [to] in code.vectors([out]):
            to.store(source)


def cat(code: Kernel, out: Tensor, parts: Sequence[Tensor], axis: int = 0) -> None:
    only_if(all(part.numel() for part in parts))
    for to, part in zip(out.split([x.shape[axis] for x in parts], axis), parts, strict=True):
        copy(code, to, part)


def stack(code: Kernel, out: Tensor, parts: Sequence[Tensor], axis: int = 0) -> None:
    cat(code, out, [part.unsqueeze(axis) for part in parts], axis)


def select_backward(
    code: Kernel, out: Tensor, gradient: Tensor, shape: Any, axis: int, place: int
) -> None:
    copy(code, out, 0)
    copy(code, out.select(axis, place), gradient)


def slice_backward(
    code: Kernel, out: Tensor, gradient: Tensor, shape: Any, axis: int, *ends: int
) -> None:
    copy(code, out, 0)
    copy(code, out.movedim(axis, 0)[slice(*ends)], gradient.movedim(axis, 0))


def _zeros(code: Kernel, out: Tensor, *shape: Any, **kind: Any) -> None:
    copy(code, out, 0)


KERNELS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("new_zeros", "zero", "zeros", "zeros_like"), _zeros),
    "_to_copy": lambda code, out, x, **_: copy(code, out, x),
    "cat": cat,
    "clone": lambda code, out, x, **_: copy(code, out, x),
    "copy": lambda code, out, _, source, non_blocking=False: copy(code, out, source),
    "fill": lambda code, out, _, value: copy(code, out, value),
    "select_backward": select_backward,
    "slice_backward": slice_backward,
    "stack": stack,
}
