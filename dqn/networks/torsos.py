"""Torsos: ordinary modules, made from the shape of one input, that turn a batch into features."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from dqn.common import parts
from dqn.common.errors import require
from dqn.config import GRID_SIDE


def minatar(shape: Sequence[int], channels: int = 16) -> nn.Module:
    """One 3 x 3 convolution (Young and Tian 2019)."""
    _require_image("minatar", shape, 3)
    return nn.Sequential(nn.Conv2d(shape[0], channels, 3), nn.ReLU(inplace=True), _Flatten())


def nature(shape: Sequence[int]) -> nn.Module:
    """The three convolutions of Mnih et al. 2015."""
    _require_image("nature", shape, 36)
    return nn.Sequential(
        nn.Conv2d(shape[0], 32, 8, stride=4),
        nn.ReLU(inplace=True),
        nn.Conv2d(32, 64, 4, stride=2),
        nn.ReLU(inplace=True),
        nn.Conv2d(64, 64, 3),
        nn.ReLU(inplace=True),
        _Flatten(),
    )


def impala(shape: Sequence[int], channels: Sequence[int] = (16, 32, 32)) -> nn.Module:
    """Stages of a convolution, a max-pool and two residual blocks (Espeholt et al. 2018)."""
    _require_image("impala", shape, 1)
    layers: list[nn.Module] = []
    for inputs, outputs in zip((shape[0], *channels), channels, strict=False):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [_Residual(outputs), _Residual(outputs)]
    return nn.Sequential(*layers, nn.ReLU(), _Flatten())


TORSOS: dict[str, Callable[..., nn.Module]] = {
    "minatar": minatar,
    "nature": nature,
    "impala": impala,
}


def fitting_torso(shape: Sequence[int], **kwargs: Any) -> nn.Module:
    """The default for an image of [channels, height, width]."""
    is_grid = max(shape[1:]) <= GRID_SIDE
    name = "nature" if min(shape[1:]) >= 36 else "minatar" if is_grid else "impala"
    return parts.call("network.torso_kwargs", TORSOS[name], shape, **kwargs)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu())


class _Flatten(nn.Module):
    """Flattens with the channels last, as images lie in memory here, which saves a copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def _require_image(name: str, shape: Sequence[int], least_side: int) -> None:
    require(len(shape) == 3, f"network.torso={name} needs an image, and the observation has none")
    require(
        min(shape[1:]) >= least_side,
        f"network.torso={name} needs an image of at least {least_side} x {least_side}, "
        f"not {shape[1]} x {shape[2]}",
    )
