"""Random numbers with a leading seed axis. No seed ever draws from another's stream."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dqn.envs.restore import global_random_state, seed_global_random, set_global_random_state

# New purposes go at the end: a stream's numbers depend on its position here.
PURPOSES = ("weights", "envs", "exploration", "replay", "noise", "evaluation", "final_evaluation")


class Streams:
    def __init__(self, seeds: Sequence[int], purpose: str, occasion: int = 0) -> None:
        key = (PURPOSES.index(purpose), occasion)
        self.generators = [
            np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key)) for seed in seeds
        ]

    def __len__(self) -> int:
        return len(self.generators)

    def uniform(self, *shape: int) -> np.ndarray:
        """[seeds, *shape], in [0, 1)."""
        return np.array([generator.random(shape) for generator in self.generators])

    def normal(self, *shape: int) -> np.ndarray:
        return np.array([generator.standard_normal(shape) for generator in self.generators])

    def integers(self, high: int, *shape: int) -> np.ndarray:
        """[seeds, *shape], from 0 to `high` - 1. Several times quicker than NumPy's own."""
        return (self.uniform(*shape) * high).astype(np.int64)

    def new_seeds(self, count: int = 1) -> list[int]:
        """`count` seeds from each stream in turn, for generators that are not ours."""
        return self.integers(2**32, count).ravel().tolist()

    def state_dict(self) -> list:
        return [generator.bit_generator.state for generator in self.generators]

    def load_state_dict(self, states: list) -> None:
        for generator, state in zip(self.generators, states, strict=True):
            generator.bit_generator.state = state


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
