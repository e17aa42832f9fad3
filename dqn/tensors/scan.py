"""A linear recurrence, in a number of operations that is logarithmic in its length."""

from typing import Any

import torch
from torch import Tensor


def linear_recurrence(decay: Tensor, added: Tensor, axis: int = -1) -> Tensor:
    """h[t] = decay[t] h[t - 1] + added[t] along `axis`, from h = 0. `decay` broadcasts."""
    return _Scan.apply(decay, added, axis)


class _Scan(torch.autograd.Function):
    """Working in place is three times quicker than what autograd could follow."""

    @staticmethod
    def forward(ctx: Any, decay: Tensor, added: Tensor, axis: int) -> Tensor:
        h = added.clone()
        _pass_forwards(decay.movedim(axis, 0), h.movedim(axis, 0))
        ctx.save_for_backward(decay, h)
        ctx.axis = axis
        return h

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        decay, h = ctx.saved_tensors
        for_added, for_decay = gradient.clone(), torch.zeros_like(h)
        slope, before = for_added.movedim(ctx.axis, 0), h.movedim(ctx.axis, 0)[:-1]
        _pass_backwards(decay.movedim(ctx.axis, 0), slope)
        for_decay.movedim(ctx.axis, 0)[1:].copy_(slope[1:] * before)
        return for_decay.sum_to_size(decay.shape), for_added, None


def _pass_forwards(decay: Tensor, h: Tensor) -> None:
    """Two steps in a row are one step of the same form, so each level halves the length.

    Blelloch 1990. Nothing is divided, so a decay may be 0.
    """
    if len(h) > 1:
        h[1::2].add_(decay[1::2] * h[:-1:2])
        _pass_forwards(decay[1::2] * decay[:-1:2], h[1::2])
    if len(h) > 2:
        h[2::2].add_(decay[2::2] * h[1:-1:2])


def _pass_backwards(decay: Tensor, slope: Tensor) -> None:
    """The same lines, transposed and in the reverse order."""
    if len(slope) > 2:
        slope[1:-1:2].add_(decay[2::2] * slope[2::2])
    if len(slope) > 1:
        _pass_backwards(decay[1::2] * decay[:-1:2], slope[1::2])
        slope[:-1:2].add_(decay[1::2] * slope[1::2])
