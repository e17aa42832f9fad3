"""Random numbers with a leading seed axis. No seed ever draws from another's stream."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dqn.envs.restore import global_random_state, seed_global_random, set_global_random_state

# New purposes go at the end: a stream's numbers depend on its position here.
PURPOSES = ("weights", "envs", "exploration", "replay", "noise", "evaluation", "final_evaluation")
AHEAD = 4096  # A call to a generator costs as much as hundreds of numbers, so they come in blocks.


class Streams:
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
        self._used += count
        return self._block[:, self._used - count : self._used].reshape(len(self._bits), *shape)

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


@contextlib.contextmanager
def own_global_random(seed: int) -> Iterator[None]:
    """Seed the global generators, which an environment may use, and put them back afterwards."""
    before = global_random_state()
    seed_global_random(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        set_global_random_state(before)
