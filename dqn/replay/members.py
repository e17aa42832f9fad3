"""One batch for all the members of an ensemble."""

from typing import Any

import torch
from torch import Tensor

from dqn.batch import Batch, ForEachMember
from dqn.replay.samplers import Sampler, Widened
from dqn.tensors.rng import Rng


class Members(Widened):
    """Repeats the batch for each member, apart from the observations, which the members share."""

    def __init__(self, sampler: Sampler, members: int, share: float, rng: Rng) -> None:
        """Each member learns from a random `share` of the steps: its bootstrap sample."""
        super().__init__(sampler)
        self.members, self._masks = members, None
        if share < 1:
            masks = torch.from_numpy(rng.uniform(self.replay.capacity, members) < share)
            self._masks = masks.mT.to(self.replay.device)

    def batch(self, *drawn: Tensor) -> Batch:
        return self.sampler.batch(*drawn)

    def for_the_loss(self, batch: Batch) -> Batch:
        weight = self._repeated(batch.weight)
        if self._masks is not None:
            index = batch.index[:, None].expand(-1, self.members, -1)
            mask = self._masks.gather(2, index).flatten(1).float()
            weight = mask if weight is None else weight * mask
        names = ("index", "action", "reward", "discount", "mask", "next_mask")
        return batch._replace(
            **{name: self._repeated(getattr(batch, name)) for name in names},
            observation=ForEachMember(batch.observation),
            next_observation=ForEachMember(batch.next_observation),
            fields={name: self._repeated(x) for name, x in batch.fields.items()},
            weight=weight,
        )

    def reprioritize(self, index: Tensor, priority: Tensor) -> None:
        self.sampler.reprioritize(index, self.priority_of_drawn(priority))

    def priority_of_drawn(self, priority: Tensor) -> Tensor:
        return priority.unflatten(1, (self.members, -1)).mean(1)

    def _repeated(self, x: Tensor | None) -> Any:
        return x if x is None else x[:, None].expand(-1, self.members, *x.shape[1:]).flatten(1, 2)
