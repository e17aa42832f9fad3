"""Running statistics that bring observations and rewards to a handy size, whatever their units."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

CLIP = 10.0  # standard deviations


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
        batch_mean = x[:, :1] + (x - x[:, :1]).mean(1, keepdim=True)  # exact for a constant
        batch_variance = (x - batch_mean).square().mean(1, keepdim=True)
        weight = 1 / self.count.add_(1)
        variance.lerp_(batch_variance + (1 - weight) * (batch_mean - mean).square(), weight)
        mean.lerp_(batch_mean, weight)
        self.mean.copy_(mean)
        # A fixed epsilon would be a unit. This one only keeps a constant feature at 0.
        self.scale.copy_(1 / (variance.sqrt() + 1e-12 * mean.abs() + 1e-30))


class Background(nn.Module):
    """Takes each pixel's running mean off, and divides by the deviation of all that is left.

    What moves in a game is a few faint pixels. Beside the still picture they hardly count.
    """

    SAMPLE = 32  # images for each `adapt`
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
        scale = torch.where(self.variance > 0, self.variance.rsqrt(), 1.0)
        return (x - self.mean.to(x.dtype)).mul_(scale.to(x.dtype))

    def adapt(self, x: Tensor) -> None:
        weight = 1 / self.count.add_(1)
        self.mean.lerp_(x.mean(1, keepdim=True), weight)
        self.variance.lerp_((x - self.mean).square().mean((1, 2, 3, 4), keepdim=True), weight)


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
        count += (reward != 0).float().sum(1, keepdim=True)
        self.size.copy_(torch.where(count > 0, total / count, 1.0))
