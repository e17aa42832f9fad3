"""Plain convolutions of channels-last images, as sums of matrix products over views of them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dqn.capture.native.copying import copy
from dqn.capture.native.loops import Kernel
from dqn.capture.native.matmul import products
from dqn.capture.native.rows import Reduction
from dqn.capture.native.values import only_if


def convolution(
    code: Kernel, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any
) -> None:
    patches, pixels = _patches(x, weight, *geometry), _pixels(out)
    only_if(out[:, 0].numel() >= 16)  # Fewer do not pay for rearranging the weights.
    filters = _filters(weight).permute(1, 2, 0)
    copy(code, matrices := x.new_empty(filters.shape), filters)
    copy(code, pixels, 0 if bias is None else bias)
    _add_products(code, pixels, patches, matrices)


def convolution_backward(
    code: Kernel,
    for_x: Tensor | None,
    for_weight: Tensor | None,
    for_bias: Tensor | None,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_shape: Any,
    *geometry_and_wanted: Any,
) -> None:
    geometry, gradients = geometry_and_wanted[:-1], _pixels(gradient)
    patches = _patches(x, weight, *geometry)
    if for_x is not None:
        copy(code, for_x, 0)
        # An image's patches overlap, so a tile takes the same patch of several images:
        # [output row, output column, filter row, image, ...]
        views = _patches(for_x, weight, *geometry), gradients
        to, origin = (view.permute(1, 3, 2, 0, 4) for view in views)
        _add_products(code, to, origin, _filters(weight).transpose(0, 1))
    if for_weight is not None:
        filters = _filters(for_weight).permute(1, 2, 0)
        copy(code, matrices := x.new_empty(filters.shape), 0)
        _add_products(code, matrices, patches.mT, gradients)
        copy(code, filters, matrices)
    if for_bias is not None:
        Reduction()(code, for_bias, _channels_last(gradient).flatten(0, 2), [0])


def _add_products(code: Kernel, *matrices: Tensor) -> None:
    """The first gains the product of the other two, summed over the axes that it lacks."""
    outer = [max(x.shape[axis] for x in matrices if x.dim() == 5) for axis in range(3)]
    out, left, right = (x.expand(*outer, -1, -1) for x in matrices)
    products(code, out, out, left, right)


def _patches(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    """[image, output row, filter row, output column, what that filter row lies over]"""
    only_if(x.dtype == torch.float32 and not transposed and groups == 1 and len(stride) == 2)
    only_if(not any(padding) and set(dilation) == {1})
    channels, height, width = weight.shape[1:]
    rows = _channels_last(x).flatten(2).unfold(2, width * channels, stride[1] * channels)
    return rows.unfold(1, height, stride[0]).permute(0, 1, 4, 2, 3)


def _pixels(images: Tensor) -> Tensor:
    """[image, row, 1, column, channel]"""
    return _channels_last(images).unsqueeze(2)


def _filters(weight: Tensor) -> Tensor:
    """[filter, row, the row's weights]"""
    return _channels_last(weight).flatten(2)


def _channels_last(x: Tensor) -> Tensor:
    only_if(x.dim() == 4 and x.numel() and x.is_contiguous(memory_format=torch.channels_last))
    return x.movedim(1, 3)


KERNELS: dict[str, Callable[..., None]] = {
    "convolution": convolution,
    "convolution_backward": convolution_backward,
}
