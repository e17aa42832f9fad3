"""From the environment's observations to the network's inputs, in the same structure."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from dqn.batch import with_observations
from dqn.envs.spaces import CODES, Interface, Leaf, nest, pick
from dqn.networks.scaling import CLIP, Background, Standardizer
from dqn.tensors.operators import autocast_dtype

FEW_FEATURES = 16
MOST_PIXELS = 2_000_000  # of each seed's sample, in one `adapt`


class Encoder(nn.Module):
    """Has no weights to learn, so the online and the target network share one."""

    def __init__(
        self, interface: Interface, num_seeds: int, standardize: bool, background: bool
    ) -> None:
        super().__init__()
        self.paths, self.standardize = interface.paths, standardize
        self.parts = nn.ModuleList(
            _part(leaf, num_seeds, standardize, background) for leaf in interface.leaves
        )
        sides = [max(part.shape[1:]) for part in self.parts if isinstance(part, Image)]
        self.has_images, self.image_side = bool(sides), max(sides, default=0)
        self.adapts = any(isinstance(x, Standardizer | Background) for x in self.modules())

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of each part's output: (channels, height, width) for an image."""
        return [part.shape for part in self.parts]  # type: ignore[misc]

    @property
    def has_many_features(self) -> bool:
        """A one-hot input does not count: a lasso would forget its rare values."""
        is_dense = all(type(part) is Features for part in self.parts)
        return is_dense and sum(map(math.prod, self.shapes)) > FEW_FEATURES

    def forward(self, observation: Any) -> Any:
        pairs = zip(self.paths, self.parts, strict=True)
        return nest(self.paths, [part(pick(observation, path)) for path, part in pairs])

    def spell_out_positions(self) -> None:
        """A user's part expects a discrete observation one-hot, where an ensemble would not."""
        for part in self.parts:
            if isinstance(part, OneHot):
                part.as_positions = False

    def adapt(self, observation: Any, weight: float = 1) -> None:
        """`weight` is how much this sample counts beside the earlier ones."""
        for path, part in zip(self.paths, self.parts, strict=True):
            part.adapt(pick(observation, path), self.standardize, weight)  # type: ignore[operator]


class WrappedEncoder(Encoder):
    """Also scales the observations in a `History` and its like."""

    def forward(self, observation: Any) -> Any:
        return with_observations(observation, super().forward)


class Features(nn.Module):
    def __init__(self, leaf: Leaf, standardizer: Standardizer | None) -> None:
        super().__init__()
        self.axes, self.shape = len(leaf.shape), tuple(leaf.shape) or (1,)
        self.standardizer = standardizer

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.axes else x[..., None]
        if self.standardizer is None:
            return x.float()
        if self.axes < 2:
            return self.standardizer(x)
        return self.standardizer(x.flatten(-self.axes)).unflatten(-1, self.shape)

    def adapt(self, x: Tensor, standardize: bool, weight: float) -> None:
        if self.standardizer is not None:
            self.standardizer.adapt(x.reshape(*x.shape[:2], 1, -1), weight)


class OneHot(nn.Module):
    offsets: Tensor
    as_positions = False  # of the ones, for a `Lookup` layer

    def __init__(self, leaf: Leaf, num_seeds: int) -> None:
        super().__init__()
        low = torch.tensor(leaf.low)
        sizes = torch.tensor(leaf.high) - low + 1
        self.axes, self.shape = len(leaf.shape), (int(sizes.sum()),)
        offsets = (sizes.cumsum(0) - sizes - low).repeat(num_seeds, 1, 1)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        positions = (x.flatten(-self.axes) if self.axes else x[..., None]) + self.offsets
        if self.as_positions:
            return positions
        zeros = positions.new_zeros(*positions.shape[:-1], *self.shape, dtype=torch.float32)
        return zeros.scatter_(-1, positions, 1.0)

    def adapt(self, x: Tensor, standardize: bool, weight: float) -> None:
        pass


class Codes(Features):
    """A flag for each value of each entry, scaled as features are.

    Most of a grid is the same at every step, and unscaled it would drown the rest.
    """

    def __init__(self, leaf: Leaf, num_seeds: int, standardize: bool) -> None:
        size = CODES * math.prod(leaf.shape)
        scaling = Standardizer(num_seeds, size, "float32") if standardize else None
        super().__init__(replace(leaf, shape=(size,)), scaling)
        self.grid_axes = len(leaf.shape)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.flags(x))

    def adapt(self, x: Tensor, standardize: bool, weight: float) -> None:
        super().adapt(self.flags(x), standardize, weight)

    def flags(self, x: Tensor) -> Tensor:
        """Past the last value, the last flag grows."""
        code = x.flatten(-self.grid_axes).long()[..., None]
        flag = code.clamp(max=CODES - 1)
        zeros = code.new_zeros(*code.shape[:-1], CODES, dtype=torch.float32)
        return zeros.scatter_(-1, flag, (1 + code - flag).float()).flatten(-2)


class Image(nn.Module):
    """Channels first, with stacked frames as more channels."""

    def __init__(self, leaf: Leaf, num_seeds: int, standardize: bool, background: bool) -> None:
        super().__init__()
        self.axes, self.channels_last = len(leaf.shape), leaf.channels_last
        height, width = leaf.shape[-3:-1] if leaf.channels_last else leaf.shape[-2:]
        self.shape = (math.prod(leaf.shape) // (height * width), height, width)
        self.background = Background(num_seeds, self.shape) if background else None
        self.standardizer = None
        # A background takes the place of standardising, except for a leaf without bounds.
        if not leaf.low or not (background or leaf.dtype == "bool"):
            bounds = (*leaf.low, *leaf.high)
            self.standardizer = Standardizer(num_seeds, self.shape[0], leaf.dtype, *bounds)
            self.standardizer.clip = CLIP if standardize else math.inf

    def forward(self, x: Tensor) -> Tensor:
        x = self._arranged(x)
        if self.standardizer is not None:
            x = self.standardizer(x, is_image=True)
        x = x.to(autocast_dtype(x))
        return x if self.background is None else self.background(x)

    def adapt(self, x: Tensor, standardize: bool, weight: float) -> None:
        if self.background is None and not (standardize and self.standardizer is not None):
            return
        x = self._arranged(x[:, : max(64, MOST_PIXELS // math.prod(self.shape))])
        if self.standardizer is not None:
            if standardize:
                self.standardizer.adapt(x.flatten(3).mT, weight)
            x = self.standardizer(x, is_image=True)
        if self.background is not None:
            self.background.adapt(x.float(), weight)

    def _arranged(self, x: Tensor) -> Tensor:
        batch_shape = x.shape[: -self.axes]
        if self.channels_last:
            x = x.movedim(-1, -3)
        x = x.reshape(-1, *self.shape)
        # Convolutions on the CPU are much faster with the channels last in memory.
        if not x.is_contiguous(memory_format=torch.channels_last):
            x = torch.stack(x.unbind(1), -1).permute(0, 3, 1, 2)  # twice as fast as `contiguous`
        if x.dtype == torch.bool:
            x = x.view(torch.uint8)  # converts several times faster
        return x.unflatten(0, batch_shape)


def _part(leaf: Leaf, num_seeds: int, standardize: bool, background: bool) -> nn.Module:
    if leaf.kind == "discrete":
        return OneHot(leaf, num_seeds)
    if leaf.kind == "codes":
        return Codes(leaf, num_seeds, standardize)
    if leaf.kind == "image":
        return Image(leaf, num_seeds, standardize, background)
    standardize = standardize and leaf.kind == "vector"
    size = math.prod(leaf.shape)
    return Features(leaf, Standardizer(num_seeds, size, leaf.dtype) if standardize else None)
