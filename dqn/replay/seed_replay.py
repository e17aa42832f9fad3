"""One seed's replay, as a sampler or a callback sees it."""

import numpy as np
import torch
from torch import Tensor

from dqn.batch import Batch
from dqn.replay.buffer import Transitions
from dqn.tensors.per_seed import of_seed


class SeedReplay:
    def __init__(self, replay: Transitions, index: int, num_seeds: int) -> None:
        self._replay, self._index, self._num_seeds = replay, index, num_seeds

    @property
    def size(self) -> int:
        """The stored steps have the indices from 0 up to this."""
        return self._replay.size

    @property
    def capacity(self) -> int:
        return self._replay.capacity

    @property
    def fields(self) -> dict[str, Tensor]:
        """Each of replay.fields, with a row for each index. Writing to one changes the replay."""
        return {name: table[self._index] for name, table in self._replay.fields.items()}

    def newest(self, count: int) -> np.ndarray:
        """The indices of the latest steps, newest first."""
        return (self._replay.cursor - 1 - np.arange(min(count, self.size))) % self.size

    def batch(self, index: np.ndarray) -> Batch:
        """The transitions that start there, as the environment gave them."""
        indices = torch.from_numpy(np.array(index, np.int64)).to(self._replay.device)
        return of_seed(self._replay.batch(indices.expand(self._num_seeds, -1)), self._index)
