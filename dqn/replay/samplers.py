"""Samplers: which stored steps an update learns from."""

from typing import Any

import torch
from torch import Tensor

from dqn.config import Config
from dqn.replay.buffer import Batch, ReplayBuffer, Transitions
from dqn.replay.sum_tree import SumTree
from dqn.state import Stateful
from dqn.streams import Streams

# A batch is then at most 7 updates older than the newest step in the replay.
MOST_AHEAD = 8
BYTES_AHEAD = 250_000  # for one seed


class Uniform(Stateful):
    STATE: tuple[str, ...] = ("random", "_drawn", "_used")

    def __init__(self, steps: Transitions, config: Config) -> None:
        self.steps, self.config = steps, config
        self.device = steps.links.device
        self.random = Streams(config.seeds, "replay")
        # A small batch costs mostly calls, so several are drawn at once and used in turn.
        self._ahead = max(
            1, min(MOST_AHEAD, BYTES_AHEAD // (config.batch_size * steps.frames.bytes_each))
        )
        self._drawn: list[Tensor] = []
        self._used = 0

    def added(self, place: slice) -> None:
        """Called with the places of new steps."""

    def sample(self, progress: float) -> Batch:
        """`progress` runs from 0 to 1 over the run."""
        size = self.config.batch_size
        if not self._drawn or self._used + size > self._drawn[0].shape[1]:
            batch = self.steps.batch(self.any_steps(self._ahead * size))
            self._drawn = [batch.action, batch.reward, batch.discount]
            self._drawn += [*batch.observation, *batch.next_observation]
            self._used = 0
        action, reward, discount, *both = (x.narrow(1, self._used, size) for x in self._drawn)
        self._used += size
        half = len(both) // 2
        return Batch(both[:half], action, reward, discount, both[half:])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._drawn = [tensor.to(self.device, copy=True) for tensor in self._drawn]

    def any_steps(self, count: int) -> Tensor:
        index = torch.from_numpy(self.random.integers(self.steps.size, count))
        return index.to(self.device, non_blocking=True)


class Newest(Uniform):
    """No replay, for ablation: only the transitions completed since the last update."""

    steps: ReplayBuffer

    def sample(self, progress: float) -> Batch:
        steps = self.steps
        count = max(steps.stride, round(self.config.steps_per_update))
        age = torch.arange(count, device=self.device) + (steps.n_step - 1) * steps.stride
        index = (steps.cursor - 1 - age) % steps.size
        return steps.batch(index.expand(self.config.num_seeds, -1))


class Prioritized(Uniform):
    """P(i) ~ priority^alpha, with importance weights to undo the bias (Schaul et al. 2016)."""

    STATE = ("random", "tree", "highest")

    def __init__(self, steps: Transitions, config: Config) -> None:
        super().__init__(steps, config)
        self.tree = SumTree(config.num_seeds, steps.capacity, self.device)
        self.highest = self.tree.nodes.new_ones(config.num_seeds, 1)  # with alpha applied
        if steps.size:
            self.tree.fill(steps.size, 1.0)

    def added(self, place: slice) -> None:
        """New steps get the highest priority so far, so that each is likely to be seen."""
        index = torch.arange(place.start, place.stop, device=self.device)
        self.tree.set(*torch.broadcast_tensors(index, self.highest))

    def sample(self, progress: float) -> Batch:
        count, beta = self.config.batch_size, self.config.replay.beta
        # One draw from each equal share of the total priority.
        offsets = torch.from_numpy(self.random.uniform(count)).to(self.device, non_blocking=True)
        self._index = self.tree.find((torch.arange(count, device=self.device) + offsets) / count)
        mass = self.tree.get(self._index)
        weight = (mass.amin(1, keepdim=True) / mass) ** (beta + (1 - beta) * min(progress, 1.0))
        return self.steps.batch(self._index)._replace(weight=weight.float())

    def reprioritize(self, priority: Tensor) -> None:
        """For the batch last sampled. A diverged seed's NaN must not reach the tree."""
        mass = (priority.nan_to_num(1.0).double() + 1e-6) ** self.config.replay.alpha
        self.highest.copy_(self.highest.maximum(mass.amax(1, keepdim=True)))
        self.tree.set(self._index, mass)


def make_sampler(steps: Transitions, config: Config) -> Uniform:
    if not config.replay.enabled:
        return Newest(steps, config)
    return (Prioritized if config.replay.sampler == "prioritized" else Uniform)(steps, config)
