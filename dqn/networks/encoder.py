"""From observations as the environment gives them to the network's inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.envs.spaces import Interface, Leaf
from dqn.networks.units import Background, Standardizer


class Inputs(NamedTuple):
    vector: Tensor | None  # [seeds, batch, features]: all that is not an image
    images: list[Tensor]  # each [seeds, batch, channels, height, width]
    mask: Tensor | None  # [seeds, batch, actions]
    bfloat16: bool  # whether the torso and the hidden layers may compute in it


class Encoder(nn.Module):
    """Has no weights to learn, so the online and the target network share one."""

    def __init__(
        self, interface: Interface, num_seeds: int, standardize: bool, background: bool
    ) -> None:
        super().__init__()
        self.has_mask = interface.mask_source is not None
        self.parts = [_part(leaf, num_seeds, standardize, background) for leaf in interface.leaves]
        self._parts = nn.ModuleList(self.parts)
        self.image_shapes = [part.shape for part in self.parts if isinstance(part, Image)]
        self.vector_size = sum(part.size for part in self.parts if not isinstance(part, Image))
        self.adapts = any(isinstance(x, Standardizer | Background) for x in self.modules())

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
            if isinstance(part, Image) and part.background is not None:
                part.background.adapt(part.pixels(x[:, : Background.SAMPLE], torch.float32))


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

    def __init__(
        self, leaf: Leaf, num_seeds: int, standardizer: Standardizer | None, background: bool
    ) -> None:
        super().__init__()
        self.leaf, self.standardizer = leaf, standardizer
        height, width = leaf.shape[-3:-1] if leaf.channels_last else leaf.shape[-2:]
        self.shape = (math.prod(leaf.shape) // (height * width), height, width)
        self.size = math.prod(self.shape)
        self.background = Background(num_seeds, self.shape) if background else None

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        x = self.pixels(x, dtype)
        if self.background is not None:
            return self.background.forward(x)
        span = self.leaf.high[0] - self.leaf.low[0] if self.leaf.low else 1
        return x if span == 1 else x * (1 / span)

    def pixels(self, x: Tensor, dtype: torch.dtype) -> Tensor:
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
        return x.to(dtype).unflatten(0, (seeds, -1))


def _part(
    leaf: Leaf, num_seeds: int, standardize: bool, background: bool
) -> Vector | OneHot | Image:
    if leaf.kind == "discrete":
        return OneHot(leaf)
    if leaf.kind == "image":
        unbounded = standardize and not leaf.low
        standardizer = Standardizer(num_seeds, 1, leaf.dtype) if unbounded else None
        return Image(leaf, num_seeds, standardizer, background)
    standardize = standardize and leaf.kind == "vector"
    size = math.prod(leaf.shape)
    return Vector(leaf, Standardizer(num_seeds, size, leaf.dtype) if standardize else None)
