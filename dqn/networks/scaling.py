"""Running statistics that bring observations to a handy size, whatever their units.

No statistic here has a fixed floor or epsilon, since that would be a unit of its own.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

CLIP = 10.0  # standard deviations
RARE = 0.02  # A value counts as a glitch if it is rarer than this, and ten times the rest.
SPARSE_SIZE = 4.0  # A feature that seldom leaves its usual value has this size when it does.


class Standardizer(nn.Module):
    """(x - mean) / deviation for each feature or channel, from each seed's own data."""

    count: Tensor
    moments: Tensor  # the mean, the variance, and the share of values that are not the usual one
    mean: Tensor
    scale: Tensor

    def __init__(
        self, num_seeds: int, size: int, dtype: str, low: float = 0.0, high: float = 1.0
    ) -> None:
        """Until it has seen data, it maps [low, high] to [0, 1]."""
        super().__init__()
        # Small changes of a large number survive only if the mean is taken off before rounding.
        exact = torch.float64 if dtype in ("float64", "int32", "int64") else torch.float32
        shape, self.clip = (num_seeds, 1, size), CLIP
        self.register_buffer("count", torch.zeros(num_seeds, 1, 1, dtype=torch.float64))
        self.register_buffer("moments", torch.zeros(num_seeds, 3, size, dtype=torch.float64))
        self.register_buffer("mean", torch.full(shape, low, dtype=exact))
        self.register_buffer("scale", torch.full(shape, 1 / (high - low), dtype=exact))

    def forward(self, x: Tensor, is_image: bool = False) -> Tensor:
        mean, scale = self.mean, self.scale
        if is_image:
            mean, scale = mean[..., None, None], scale[..., None, None]
        return ((x - mean) * scale).clamp_(-self.clip, self.clip).float()

    def adapt(self, x: Tensor, count: float = 1) -> None:
        """Merge in [seeds, observations, pixels, size], as `count` batches."""
        usual, offsets = without_glitches(x.to(self.mean.dtype))
        offsets = offsets.flatten(1, 2).double()
        mean_offset = offsets.mean(1, keepdim=True)
        batch_mean = usual[:, 0] + mean_offset
        batch_variance = (offsets - mean_offset).square().mean(1, keepdim=True)

        mean, variance, share = self.moments.split(1, dim=1)
        weight = count / self.count.add_(count)
        variance.lerp_(batch_variance + (1 - weight) * (batch_mean - mean).square(), weight)
        mean.lerp_(batch_mean, weight)
        share.lerp_((offsets != 0).double().mean(1, keepdim=True), weight)
        self.mean.copy_(mean)
        # A feature that has never varied tells nothing, and the network has learned nothing of it.
        sparseness = (SPARSE_SIZE**2 * share).clamp(1 / 64, 1)
        self.scale.copy_(torch.where(variance > 0, (sparseness / variance).sqrt(), 0))


def without_glitches(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's usual value and the offsets from it, for [seeds, observations, pixels, size].

    The usual value is a median, so a feature that is mostly one number has offsets of exactly 0.
    """
    usual = x[:, :15].flatten(1, 2).median(1).values[:, None, None]
    offsets = x - usual
    largest = offsets.abs().amax(2).topk(1 + int(RARE * x.shape[1]), dim=1).values
    limit = 10 * torch.where(largest > 0, largest, torch.inf).amin(1)[:, None, None]
    return usual, offsets.clamp_(-limit, limit)


class Background(nn.Module):
    """Takes each pixel's running mean off, and divides by the deviation of all that is left.

    What moves in a game is a few faint pixels. Beside the still picture they hardly count.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, num_seeds: int, shape: Sequence[int]) -> None:
        super().__init__()
        channels, height, width = shape
        self.register_buffer("count", torch.zeros(num_seeds, 1, 1, 1, 1))
        mean = torch.zeros(num_seeds, 1, height, width, channels)  # in memory as the images are
        self.register_buffer("mean", mean.movedim(-1, 2))
        self.register_buffer("variance", torch.zeros_like(self.count))

    def forward(self, x: Tensor) -> Tensor:
        scale = torch.where(self.variance > 0, self.variance.rsqrt(), 0.0)
        return (x - self.mean.to(x.dtype)).mul_(scale.to(x.dtype))

    def adapt(self, x: Tensor, count: float = 1) -> None:
        usual, offsets = without_glitches(x.flatten(3).mT)
        x = (usual + offsets).mT.unflatten(3, x.shape[3:])
        weight = count / self.count.add_(count)
        self.mean.lerp_(x.mean(1, keepdim=True), weight)
        self.variance.lerp_((x - self.mean).square().mean((1, 2, 3, 4), keepdim=True), weight)
