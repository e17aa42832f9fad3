"""PyTorch operators, arranged for speed and for the same rounding in every seed."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Multiply-adds for one seed. Below this, oneDNN's dearer call outweighs its faster arithmetic.
LARGE = 3_000_000
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device, bfloat16: bool) -> contextlib.AbstractContextManager:
    if bfloat16:
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
    return contextlib.nullcontext()


def autocast_dtype(x: Tensor) -> torch.dtype:
    """What to compute `x` in: bfloat16 within `mixed_precision`, and otherwise float32."""
    is_mixed = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    return torch.bfloat16 if is_mixed else torch.float32


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x @ weight + bias in the dtype of x, with a seed axis or without.

    Large layers go through oneDNN, which on AMD processors is twice as fast as MKL.
    """
    if weight.dim() == 2:
        return x @ weight + bias[0]
    _, batch, inputs = x.shape
    if batch * inputs * weight.shape[2] >= LARGE and x.is_cpu and _HAS_ONEDNN:
        return _OneDnnAffine.apply(x, weight, bias)
    if x.dtype != weight.dtype:
        weight, bias = weight.to(x.dtype), bias.to(x.dtype)
    return torch.baddbmm(bias, x, weight)


def silu(x: Tensor) -> Tensor:
    """PyTorch's own kernel rounds a tensor's last values differently, unless they fill a vector.

    A seed's result would then depend on its place among the others.
    """
    width = x.shape[-1]
    if width % 32 == 0:
        return F.silu(x)
    return F.silu(F.pad(x, (0, -width % 32)))[..., :width]


class _OneDnnAffine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        # Seed by seed: a cast of the whole strided tensor is ten times slower.
        ctx.weights = [matrix.to(x.dtype) for matrix in weight]
        ctx.save_for_backward(x)
        return _products(x, ctx.weights).add_(bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        [x], gradient = ctx.saved_tensors, gradient.contiguous()
        for_x = _products(gradient, [w.T for w in ctx.weights]) if ctx.needs_input_grad[0] else None
        return for_x, _products(x.mT, gradient), gradient.sum(1, keepdim=True)


def _products(left: Tensor, right: Iterable[Tensor]) -> Tensor:
    linear = torch.ops.mkldnn._linear_pointwise.default
    products = [linear(a, b.T, None, "none", [], "") for a, b in zip(left, right, strict=True)]
    return torch.stack(products) if len(products) > 1 else products[0][None]
