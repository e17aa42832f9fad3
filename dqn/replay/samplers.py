"""Samplers: which stored steps an update learns from.

`draw` does on the host all that is random or changes with time. `batch` does the rest on the
device, and is captured along with the update.
"""

from functools import partial

import numpy as np
from torch import Tensor

from dqn.capture import Captured
from dqn.config import Config
from dqn.replay.buffer import Batch, ReplayBuffer, Transitions
from dqn.replay.sum_tree import SumTree
from dqn.state import Stateful
from dqn.streams import Streams


class Uniform(Stateful):
    STATE: tuple[str, ...] = ("random",)

    def __init__(self, steps: Transitions, config: Config) -> None:
        self.steps, self.config = steps, config
        self.random = Streams(config.seeds, "replay")

    def added(self, place: slice) -> None:
        """Called with the places of new steps."""

    def draw(self, progress: float) -> list[np.ndarray]:
        """The arguments of `batch`. `progress` runs from 0 to 1 over the run."""
        return [self.any_steps(self.config.batch_size)]

    def batch(self, *drawn: Tensor) -> Batch:
        return self.steps.batch(*drawn)

    def any_steps(self, count: int) -> np.ndarray:
        return self.random.integers(self.steps.size, count)


class Newest(Uniform):
    """No replay, for ablation: only the transitions completed since the last update."""

    steps: ReplayBuffer

    def draw(self, progress: float) -> list[np.ndarray]:
        steps = self.steps
        count = max(steps.stride, round(self.config.steps_per_update))
        age = np.arange(count) + (steps.n_step - 1) * steps.stride
        return [np.tile((steps.cursor - 1 - age) % steps.size, (self.config.num_seeds, 1))]


class Prioritized(Uniform):
    """P(i) ~ priority^alpha, with importance weights to undo the bias (Schaul et al. 2016)."""

    STATE = ("random", "tree", "highest")

    def __init__(self, steps: Transitions, config: Config) -> None:
        super().__init__(steps, config)
        self.tree = SumTree(config.num_seeds, steps.capacity, steps.device)
        self.highest = self.tree.nodes.new_ones(config.num_seeds, 1)  # with alpha applied
        if steps.size:
            self.tree.fill(steps.size, 1.0)
        set_highest = partial(self.tree.set, mass=self.highest)
        self._set_highest = Captured(set_highest, steps.device, config.capture)

    def added(self, place: slice) -> None:
        """New steps get the highest priority so far, so that each is likely to be seen."""
        self._set_highest(np.arange(place.start, place.stop))

    def draw(self, progress: float) -> list[np.ndarray]:
        count, beta = self.config.batch_size, self.config.replay.beta
        # One draw from each equal share of the total priority.
        fractions = (np.arange(count) + self.random.uniform(count)) / count
        return [fractions, np.array([beta + (1 - beta) * min(progress, 1.0)])]

    def batch(self, *drawn: Tensor) -> Batch:
        fractions, beta = drawn
        index = self.tree.find(fractions)
        mass = self.tree.get(index)
        weight = (mass.amin(1, keepdim=True) / mass) ** beta
        return self.steps.batch(index)._replace(weight=weight.float())

    def reprioritize(self, index: Tensor, priority: Tensor) -> None:
        """A diverged seed's NaN must not reach the tree."""
        mass = (priority.nan_to_num(1.0).double() + 1e-6) ** self.config.replay.alpha
        self.highest.copy_(self.highest.maximum(mass.amax(1, keepdim=True)))
        self.tree.set(index, mass)


def make_sampler(steps: Transitions, config: Config) -> Uniform:
    if not config.replay.enabled:
        return Newest(steps, config)
    return (Prioritized if config.replay.sampler == "prioritized" else Uniform)(steps, config)
