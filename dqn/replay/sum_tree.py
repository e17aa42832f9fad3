"""Draws items in proportion to their mass, at a cost logarithmic in their number."""

from bisect import bisect_left
from typing import Any

import torch
from torch import Tensor

from dqn.state import Stateful

# PyTorch's cost is per call, so the tree is wide and shallow: four levels hold a million items.
FAN_OUT = 32


class SumTree(Stateful):
    """One tree for each seed. A parent is always summed afresh, so rounding never builds up."""

    STATE = ("nodes",)

    def __init__(self, num_seeds: int, capacity: int, device: torch.device) -> None:
        sizes = _level_sizes(capacity)
        self.nodes = torch.zeros(num_seeds, sum(sizes), dtype=torch.float64, device=device)
        self._levels = self.nodes.split(sizes, dim=1)  # leaves first

    def get(self, index: Tensor) -> Tensor:
        return self._levels[0].gather(1, index)

    def set(self, index: Tensor, mass: Tensor) -> None:
        """The two broadcast to [seeds, count]."""
        index, mass = torch.broadcast_tensors(index, mass)
        self._levels[0].scatter_(1, index, mass)
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            index = index // FAN_OUT
            parents.scatter_(1, index, _group(children, index).sum(-1))

    def fill(self, count: int, mass: float) -> None:
        self._levels[0][:, :count] = mass
        self._sum_up()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The saved tree may have another capacity, since a run can be extended."""
        nodes = state["nodes"]
        width = nodes.shape[1]
        leaves = bisect_left(range(width + 1), width + 1, key=lambda n: sum(_level_sizes(n))) - 1
        count = min(leaves, self._levels[0].shape[1])
        self.nodes.zero_()
        self._levels[0][:, :count] = nodes[:, :count]
        self._sum_up()

    def _sum_up(self) -> None:
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            sums = children.unflatten(1, (-1, FAN_OUT)).sum(-1)
            parents[:, : sums.shape[1]] = sums

    def find(self, fraction: Tensor) -> Tensor:
        """The items at which the running sum passes `fraction` of the total, [seeds, count]."""
        index = torch.zeros_like(fraction, dtype=torch.int64)
        left = (fraction * self._levels[-1].sum(1, keepdim=True)).unsqueeze(-1)
        for level in reversed(self._levels):
            masses = _group(level, index)
            sums = masses.cumsum(-1)
            # Stay below the group's total, or rounding could land past its last item.
            left = left.clamp(min=0).minimum(sums[..., -1:] * (1 - 1e-12))
            child = torch.searchsorted(sums, left, right=True)
            left = left - (sums - masses).gather(-1, child)
            index = index * FAN_OUT + child.squeeze(-1)
        return index


def _level_sizes(capacity: int) -> list[int]:
    groups = [-(-capacity // FAN_OUT)]
    while groups[-1] > 1:
        groups.append(-(-groups[-1] // FAN_OUT))
    return [count * FAN_OUT for count in groups]


def _group(level: Tensor, parent: Tensor) -> Tensor:
    """The children of each parent, [seeds, count, FAN_OUT]."""
    return level.unflatten(1, (-1, FAN_OUT)).gather(1, parent[..., None].expand(-1, -1, FAN_OUT))
