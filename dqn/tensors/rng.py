"""Random numbers with a leading seed axis. No seed ever draws from another's stream."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# New purposes go at the end: a stream's numbers depend on its position here.
PURPOSES = (
    *("weights", "envs", "exploration", "replay", "noise", "evaluation", "final_evaluation"),
    *("update", "extra_networks", "parts", "callbacks", "best_evaluation"),
)
AHEAD = 4096  # A call to a generator costs as much as hundreds of numbers, so they come in blocks.


class Rng:
    """For NumPy arrays, on the host."""

    def __init__(self, seeds: Sequence[int], purpose: str, occasion: int = 0) -> None:
        key = (PURPOSES.index(purpose), occasion)
        self._bits = [np.random.PCG64(np.random.SeedSequence(x, spawn_key=key)) for x in seeds]
        self._block, self._used = np.empty((len(seeds), 0)), 0

    def __len__(self) -> int:
        return len(self._bits)

    def uniform(self, *shape: int) -> np.ndarray:
        """[seeds, *shape], in [0, 1)."""
        count = math.prod(shape)
        if self._used + count > self._block.shape[1]:
            self._give_back_unused()
            size = max(count, AHEAD)
            self._block = np.array([np.random.Generator(bits).random(size) for bits in self._bits])
        numbers = self._block[:, self._used : self._used + count]
        self._used += count
        return numbers if len(shape) == 1 else numbers.reshape((len(numbers), *shape))

    def normal(self, *shape: int) -> np.ndarray:
        """By the Box-Muller transform, so that every number drawn is a uniform one."""
        radius = np.sqrt(-2 * np.log(1 - self.uniform(*shape)))
        return radius * np.cos(2 * np.pi * self.uniform(*shape))

    def integers(self, high: int, *shape: int) -> np.ndarray:
        """[seeds, *shape], from 0 to `high` - 1. Several times quicker than NumPy's own."""
        return (self.uniform(*shape) * high).astype(np.int64)

    def new_seeds(self, count: int = 1) -> list[int]:
        """`count` seeds from each stream in turn, for generators that are not ours."""
        return self.integers(2**32, count).ravel().tolist()

    def tensor_keys(self, device: torch.device) -> Tensor:
        """For `TensorRng`."""
        return torch.from_numpy(self.integers(2**53)).to(device)

    def generators(self) -> list[np.random.Generator]:
        """An ordinary one for each seed, for a part that sees one seed."""
        return [np.random.default_rng(seed) for seed in self.new_seeds()]

    def state_dict(self) -> list:
        self._give_back_unused()
        return [bits.state for bits in self._bits]

    def load_state_dict(self, states: list) -> None:
        self._give_back_unused()
        for bits, state in zip(self._bits, states, strict=True):
            bits.state = state

    def _give_back_unused(self) -> None:
        for bits in self._bits:
            bits.advance(self._used - self._block.shape[1])
        self._block, self._used = self._block[:, :0], 0


class TensorRng:
    """For tensors, inside an update. It has no state to save, and draws by tensor operations.

    Each number is SplitMix64's hash (Steele et al. 2014) of the seed, the update, the part that
    draws, and the number's place among that part's draws.
    """

    def __init__(self, key: Tensor, updates: Tensor, part: int = 0) -> None:
        self.key, self.updates, self.part = key, updates, part
        self._draws = self._parts = 0

    def for_part(self) -> "TensorRng":
        """Another stream, for the next part of the update."""
        self._parts += 1
        return TensorRng(self.key, self.updates, self._parts)

    def uniform(self, *shape: int) -> Tensor:
        """In [0, 1)."""
        return _shift(self._bits(shape), 40).float() * 2.0**-24

    def normal(self, *shape: int) -> Tensor:
        radius = (-2 * (1 - self.uniform(*shape)).log()).sqrt()
        return radius * (2 * math.pi * self.uniform(*shape)).cos()

    def integers(self, high: int, *shape: int) -> Tensor:
        """From 0 to `high` - 1."""
        return _shift(self._bits(shape), 1) % high

    def _bits(self, shape: Sequence[int]) -> Tensor:
        self._draws += 1
        place = torch.arange(math.prod(shape), device=self.key.device)
        place = place + (self.part << 52) + (self._draws << 36)
        start = _hash(self.key + self.updates.long() * _GOLDEN)
        return _hash(start[..., None] + place * _GOLDEN).reshape((*self.key.shape, *shape))


_GOLDEN = 0x9E3779B97F4A7C15 - 2**64  # PyTorch's integers are signed.


def _hash(x: Tensor) -> Tensor:
    x = (x ^ _shift(x, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ _shift(x, 27)) * (0x94D049BB133111EB - 2**64)
    return x ^ _shift(x, 31)


def _shift(x: Tensor, bits: int) -> Tensor:
    """To the right, with zeros coming in."""
    return (x >> bits) & (2 ** (64 - bits) - 1)
