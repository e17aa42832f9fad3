"""Samplers: which stored steps an update learns from.

`draw` makes the random choices, in NumPy. `batch` and `reprioritize` are tensor operations.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from dqn.batch import Batch
from dqn.common import parts
from dqn.common.errors import UserError, require
from dqn.replay.buffer import ReplayBuffer, Transitions
from dqn.replay.seed_replay import SeedReplay
from dqn.replay.sum_tree import SumTree
from dqn.state import Stateful
from dqn.tensors.rng import Rng
from dqn.tensors.snapshots import restore, snapshot
from dqn.tensors.transfer import OnDevice, Runner


class Sampler(Stateful):
    """Every stored step is as likely as any other."""

    STATE: tuple[str, ...] = ("rng",)
    has_priorities = False

    def __init__(self, replay: Transitions, seeds: Sequence[int], batch_size: int = 128) -> None:
        self.replay, self.batch_size, self.rng = replay, batch_size, Rng(seeds, "replay")

    def serve(self, learner: Any) -> None:
        """Called once, by the learner that it draws for."""

    def added(self, index: slice) -> None:
        """Called with the places of new steps."""

    def draw(self, progress: float) -> list[np.ndarray]:
        """The arguments of `batch`. `progress` runs from 0 to 1 over the run."""
        return [self.any_steps(self.batch_size)]

    def batch(self, *drawn: Tensor) -> Batch:
        return self.at(*drawn)

    def at(self, index: Tensor) -> Batch:
        return self.replay.batch(index)

    def for_the_loss(self, batch: Batch) -> Batch:
        """Called after the transforms."""
        return batch

    def reprioritize(self, index: Tensor, priority: Tensor) -> None:
        """Called within the update."""

    def after_update(self, metrics: dict[str, Tensor]) -> None:
        """For work that needs Python."""

    def any_steps(self, count: int) -> np.ndarray:
        return self.rng.integers(self.replay.size, count)


class Widened(Sampler):
    """Makes several rows of a batch from each step that another sampler draws."""

    STATE = ("sampler",)

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.replay, self.rng = sampler, sampler.replay, sampler.rng

    def serve(self, learner: Any) -> None:
        self.sampler.serve(learner)

    def added(self, index: slice) -> None:
        self.sampler.added(index)

    def draw(self, progress: float) -> list[np.ndarray]:
        return self.sampler.draw(progress)

    def after_update(self, metrics: dict[str, Tensor]) -> None:
        if isinstance(self.sampler, SamplerPerSeed):
            self.sampler.after_update({"priority": self.priority_of_drawn(metrics["priority"])})

    def priority_of_drawn(self, priority: Tensor) -> Tensor:
        """From one for each row to one for each step that was drawn."""
        raise NotImplementedError


class Newest(Sampler):
    """No replay, for ablation: only the `batch_size` transitions that were completed last."""

    replay: ReplayBuffer

    def draw(self, progress: float) -> list[np.ndarray]:
        replay = self.replay
        age = np.arange(self.batch_size) + (replay.n_step - 1) * replay.stride
        return [np.tile((replay.cursor - 1 - age) % replay.size, (len(self.rng), 1))]


class Prioritized(Sampler):
    """P(i) ~ priority^alpha, with importance weights to undo the bias (Schaul et al. 2016)."""

    STATE = ("rng", "tree", "highest")
    has_priorities = True

    def __init__(
        self,
        replay: Transitions,
        seeds: Sequence[int],
        batch_size: int = 128,
        alpha: float = 0.5,
        beta: float = 0.4,
        runner: Runner = OnDevice,
    ) -> None:
        super().__init__(replay, seeds, batch_size)
        self.alpha, self.beta = alpha, beta
        self.tree = SumTree(len(seeds), replay.capacity, replay.device)
        self.highest = self.tree.nodes.new_ones(len(seeds), 1)  # with alpha applied
        if replay.size:
            self.tree.fill(replay.size, 1.0)
        self._set_highest = runner(
            lambda index: self.tree.set(index, self.highest), replay.device, "storing priorities"
        )

    def added(self, index: slice) -> None:
        """New steps get the highest priority so far, so that each is likely to be seen."""
        self._set_highest(np.arange(index.start, index.stop))

    def draw(self, progress: float) -> list[np.ndarray]:
        # One draw from each equal share of the total priority.
        fractions = (
            np.arange(self.batch_size) + self.rng.uniform(self.batch_size)
        ) / self.batch_size
        return [fractions, np.array([self.beta + (1 - self.beta) * min(progress, 1.0)])]

    def batch(self, *drawn: Tensor) -> Batch:
        fractions, beta = drawn
        index = self.tree.find(fractions)
        mass = self.tree.get(index)
        weight = (mass.amin(1, keepdim=True) / mass) ** beta
        return self.replay.batch(index)._replace(weight=weight.float())

    def reprioritize(self, index: Tensor, priority: Tensor) -> None:
        """A diverged seed's NaN must not reach the tree."""
        if priority.shape != index.shape:
            raise UserError("with prioritised replay, a transform must keep the batch's size")
        mass = (priority.nan_to_num(1.0).double() + 1e-6) ** self.alpha
        self.highest.copy_(self.highest.maximum(mass.amax(1, keepdim=True)))
        self.tree.set(index, mass)


class SamplerPerSeed(Sampler):
    """A user's sampler: `sample(replay, batch_size, rng)` gives one seed's indices.

    It may give (indices, weights), and may have `added(index)` and `updated(index, priority)`.
    """

    def __init__(
        self, replay: Transitions, seeds: Sequence[int], batch_size: int, sampler: Any
    ) -> None:
        super().__init__(replay, seeds, batch_size)
        self.copies = [parts.instance("replay.sampler", sampler, at) for at in range(len(seeds))]
        self._samples = [getattr(each, "sample", each) for each in self.copies]
        parts.require_call("replay.sampler", self._samples[0], "replay", "batch_size", "rng")
        self._views = [SeedReplay(replay, index, len(seeds)) for index in range(len(seeds))]
        self._generators = self.rng.generators()

    def added(self, index: slice) -> None:
        if hasattr(self.copies[0], "added"):
            for sampler in self.copies:
                sampler.added(np.arange(index.start, index.stop))

    def draw(self, progress: float) -> list[np.ndarray]:
        each_seed = zip(self._samples, self._views, self._generators, strict=True)
        drawn = [sample(view, self.batch_size, rng) for sample, view, rng in each_seed]
        has_weights = isinstance(drawn[0], tuple)
        self._index = index = np.array([each[0] if has_weights else each for each in drawn])
        require(
            index.ndim == 2 and index.dtype.kind in "iu",
            "replay.sampler must give an array of whole numbers",
        )
        require(
            index.min() >= 0 and index.max() < self.replay.size,
            "replay.sampler gave an index outside range(replay.size)",
        )
        weights = [np.array([each[1] for each in drawn], np.float32)] if has_weights else []
        return [index.astype(np.int64, copy=False), *weights]

    def batch(self, *drawn: Tensor) -> Batch:
        return self.replay.batch(drawn[0])._replace(weight=drawn[1] if len(drawn) > 1 else None)

    def after_update(self, metrics: dict[str, Tensor]) -> None:
        if hasattr(self.copies[0], "updated"):
            priorities = metrics["priority"].cpu().numpy().copy()
            for sampler, *update in zip(self.copies, self._index, priorities, strict=True):
                sampler.updated(*update)

    def state_dict(self) -> dict[str, Any]:
        generators = [generator.bit_generator.state for generator in self._generators]
        copies = [snapshot(sampler) for sampler in self.copies]
        return {**super().state_dict(), "generators": generators, "copies": copies}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for index, sampler in enumerate(self.copies):
            self._generators[index].bit_generator.state = state["generators"][index]
            restore(sampler, state["copies"][index])
