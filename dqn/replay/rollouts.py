"""Learning from the latest rollout alone, towards its lambda-returns (Gallici et al. 2025)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.batch import Batch
from dqn.common.errors import UserError
from dqn.losses import masked
from dqn.replay.buffer import Transitions
from dqn.replay.samplers import Sampler
from dqn.tensors.scan import linear_recurrence
from dqn.tensors.transfer import OnDevice, Runner


def lambda_returns(reward: Tensor, discount: Tensor, next_value: Tensor, trace: Tensor) -> Tensor:
    """G[t] = r[t] + discount[t] ((1 - trace[t]) V[t + 1] + trace[t] G[t + 1]), along the last axis.

    `trace` is lambda where the return goes on through the next step, and 0 elsewhere (Peng and
    Williams 1996).
    """
    added = reward + discount * (1 - trace) * next_value
    return linear_recurrence((discount * trace).flip(-1), added.flip(-1)).flip(-1)


class Rollouts(Sampler):
    """Goes through a replay that holds one rollout, in a new random order for each epoch.

    The returns are worked out once, before the rollout's first update, so they stay still without
    a target network.
    """

    def __init__(
        self,
        replay: Transitions,
        seeds: Sequence[int],
        batch_size: int,
        trace_decay: float,
        runner: Runner = OnDevice,
    ) -> None:
        super().__init__(replay, seeds, batch_size)
        self.trace_decay = trace_decay
        # The transitions at [seeds, envs x steps]. A recurrent network needs their histories too.
        self.in_order: Callable[[Tensor], Batch] = replay.batch
        self._index = torch.arange(replay.capacity, device=replay.device).view(-1, replay.stride).T
        self._returns = replay.reward_flags.new_zeros(len(seeds), replay.capacity).double()
        self._work_out_returns = runner(
            lambda x: self.work_out_returns(x), replay.device, "returns"
        )
        self._order: np.ndarray | None = None  # what is left of the epoch

    def serve(self, learner: Any) -> None:
        self.learner = learner

    def added(self, index: slice) -> None:
        self._order = None

    def draw(self, progress: float) -> list[np.ndarray]:
        if self._order is None:
            self._work_out_returns(self.learner.clock(progress))
            self._order = np.empty((len(self.rng), 0), np.int64)
        while self._order.shape[1] < self.batch_size:
            epoch = self.rng.uniform(self.replay.size).argsort(1)
            self._order = np.concatenate([self._order, epoch], 1)
        index, self._order = np.hsplit(self._order, [self.batch_size])
        return [np.ascontiguousarray(index)]

    def at(self, index: Tensor) -> Batch:
        return self.replay.batch(index)._replace(returns=self._returns.gather(1, index))

    def work_out_returns(self, clock: Tensor) -> None:
        """From the rewards and observations as the transforms leave them."""
        nets, shape = self.learner.networks.nets, (-1, *self._index.shape)
        index = self._index.flatten().expand(len(self._returns), -1)
        batch = self.learner.transformed(self.learner.with_clock(self.in_order(index), clock))
        if batch.reward.shape != index.shape:
            raise UserError("with rollouts, a transform must keep the batch's size")
        with torch.no_grad():
            q = masked(nets.target(nets.scale(batch.next_observation)).q, batch.next_mask)
        reward = (batch.reward / nets.reward_scale).float()
        # The oldest step continues nothing, so rolling it to the end cuts the newest step's trace.
        continues = self.replay.reward_flags[..., 2].gather(1, index).view(shape).roll(-1, -1)
        reward, discount, value = (x.view(shape) for x in (reward, batch.discount, q.amax(-1)))
        returns = lambda_returns(reward, discount, value, self.trace_decay * continues)
        self._returns.copy_(returns.mT.flatten(1).double() * nets.reward_scale)
