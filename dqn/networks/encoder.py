"""From observations as the environment gives them to inputs of a handy size, whatever the units."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.envs.spaces import Interface, Leaf

CLIP = 10.0  # standard deviations


class Inputs(NamedTuple):
    vector: Tensor | None  # [seeds, batch, features]: all that is not an image
    images: list[Tensor]  # each [seeds, batch, channels, height, width]
    mask: Tensor | None  # [seeds, batch, actions]
    bfloat16: bool  # whether the torso and the hidden layers may compute in it


class Encoder(nn.Module):
    """Has no weights to learn, so the online and the target network share one."""

    def __init__(self, interface: Interface, num_seeds: int, standardize: bool) -> None:
        super().__init__()
        self.has_mask = interface.mask_source is not None
        self.parts = [_part(leaf, num_seeds, standardize) for leaf in interface.leaves]
        self._parts = nn.ModuleList(self.parts)
        self.image_shapes = [part.shape for part in self.parts if isinstance(part, Image)]
        self.vector_size = sum(part.size for part in self.parts if not isinstance(part, Image))
        self.adapts = any(isinstance(module, Standardizer) for module in self.modules())

    def forward(self, observation: Sequence[Tensor], bfloat16: bool = False) -> Inputs:
        vectors: list[Tensor] = []
        images: list[Tensor] = []
        for part, x in zip(self.parts, observation, strict=False):
            if isinstance(part, Image):
                images.append(part.forward(x, torch.bfloat16 if bfloat16 else torch.float32))
            else:
                vectors.append(part.forward(x))
        vector = torch.cat(vectors, -1) if len(vectors) > 1 else next(iter(vectors), None)
        return Inputs(vector, images, observation[-1] if self.has_mask else None, bfloat16)

    def adapt(self, observation: Sequence[Tensor]) -> None:
        for part, x in zip(self.parts, observation, strict=False):
            if not isinstance(part, OneHot) and part.standardizer is not None:
                part.standardizer.adapt(x)


class Standardizer(nn.Module):
    """(x - mean) / deviation, from the running moments of each seed's own data."""

    count: Tensor
    moments: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, num_seeds: int, size: int, dtype: str) -> None:
        super().__init__()
        # Small changes of a large number survive only if the mean is taken off before rounding.
        exact = torch.float64 if dtype in ("float64", "int32", "int64") else torch.float32
        self.register_buffer("count", torch.zeros(num_seeds, 1, 1, dtype=torch.float64))
        self.register_buffer("moments", torch.zeros(num_seeds, 2, size, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(num_seeds, 1, size, dtype=exact))
        self.register_buffer("scale", torch.ones(num_seeds, 1, size, dtype=exact))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.scale).clamp_(-CLIP, CLIP).float()

    def adapt(self, x: Tensor) -> None:
        """Merge in one more batch, with the same weight as each earlier one."""
        mean, variance = self.moments.split(1, dim=1)
        x = x.reshape(len(x), -1, mean.shape[-1]).double()
        batch_variance, batch_mean = torch.var_mean(x, dim=1, correction=0, keepdim=True)
        weight = 1 / self.count.add_(1)
        variance.lerp_(batch_variance + (1 - weight) * (batch_mean - mean).square(), weight)
        mean.lerp_(batch_mean, weight)
        self.mean.copy_(mean)
        # A fixed epsilon would be a unit. This one only keeps a constant feature at 0.
        self.scale.copy_(1 / (variance.sqrt() + 1e-12 * mean.abs() + 1e-30))


class Vector(nn.Module):
    def __init__(self, leaf: Leaf, standardizer: Standardizer | None) -> None:
        super().__init__()
        self.size, self.standardizer = math.prod(leaf.shape), standardizer

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 3:
            x = x.reshape(x.shape[0], -1, self.size)
        return x.float() if self.standardizer is None else self.standardizer.forward(x)


class OneHot(nn.Module):
    offsets: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        low = torch.tensor(leaf.low)
        sizes = torch.tensor(leaf.high) - low + 1
        self.size = int(sizes.sum())
        self.register_buffer("offsets", sizes.cumsum(0) - sizes - low, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        positions = x.reshape(x.shape[0], -1, len(self.offsets)) + self.offsets
        zeros = positions.new_zeros(*positions.shape[:2], self.size, dtype=torch.float32)
        return zeros.scatter_(2, positions, 1.0)


class Image(nn.Module):
    """Channels first, stacked frames as more channels, and pixels within [0, 1] if bounded."""

    def __init__(self, leaf: Leaf, standardizer: Standardizer | None) -> None:
        super().__init__()
        self.leaf, self.standardizer = leaf, standardizer
        height, width = leaf.shape[-3:-1] if leaf.channels_last else leaf.shape[-2:]
        self.shape = (math.prod(leaf.shape) // (height * width), height, width)
        self.size = math.prod(self.shape)

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if self.leaf.channels_last:
            x = x.movedim(-1, -3)
        seeds = x.shape[0]
        x = x.reshape(-1, *self.shape)
        if self.standardizer is not None:
            x = self.standardizer.forward(x.reshape(seeds, -1, 1)).view_as(x)
        # Convolutions on the CPU are much faster with the channels last in memory.
        if not x.is_contiguous(memory_format=torch.channels_last):
            x = torch.stack(x.unbind(1), -1).permute(0, 3, 1, 2)  # twice as fast as `contiguous`
        if x.dtype == torch.bool:
            x = x.view(torch.uint8)  # converts several times faster
        if self.leaf.low and self.leaf.low[0] != 0:
            x = x.float() - self.leaf.low[0]
        x = x.to(dtype)
        if self.leaf.low and self.leaf.high[0] - self.leaf.low[0] != 1:
            x = x * (1 / (self.leaf.high[0] - self.leaf.low[0]))
        return x.unflatten(0, (seeds, -1))


def _part(leaf: Leaf, num_seeds: int, standardize: bool) -> Vector | OneHot | Image:
    if leaf.kind == "discrete":
        return OneHot(leaf)
    if leaf.kind == "image":
        unbounded = standardize and not leaf.low
        return Image(leaf, Standardizer(num_seeds, 1, leaf.dtype) if unbounded else None)
    standardize = standardize and leaf.kind == "vector"
    size = math.prod(leaf.shape)
    return Vector(leaf, Standardizer(num_seeds, size, leaf.dtype) if standardize else None)


class RewardUnit(nn.Module):
    """The network's unit of value: the mean size of the rewards that are not 0."""

    totals: Tensor
    size: Tensor
    largest: Tensor  # of the rewards seen, and at least 1

    def __init__(self, num_seeds: int) -> None:
        super().__init__()
        self.register_buffer("totals", torch.zeros(num_seeds, 2, dtype=torch.float64))
        self.register_buffer("size", torch.ones(num_seeds, 1))
        self.register_buffer("largest", torch.ones(num_seeds))

    def adapt(self, reward: Tensor, rescale: bool) -> None:
        self.largest.copy_(self.largest.maximum(reward.abs().amax(1)))
        if not rescale:
            return
        total, count = self.totals.split(1, dim=1)
        total += reward.abs().sum(1, keepdim=True)
        count += (reward != 0).sum(1, keepdim=True)
        self.size.copy_(torch.where(count > 0, total / count, 1.0))
