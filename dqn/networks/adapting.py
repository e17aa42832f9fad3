"""Keeps the scales of observations and rewards in step with the data."""

from typing import Any

import numpy as np
import torch

from dqn.networks.heads import Categorical
from dqn.networks.networks import Networks
from dqn.replay.samplers import Sampler
from dqn.state import Stateful
from dqn.tensors.transfer import to_device, writable

# Adapting costs as much as ten small updates, and later on each sample changes little.
EVERY_UPDATES, LATER_FROM, LATER_TIMES_RARER = 50, 1000, 5
SAMPLE = 512  # observations
LARGEST_REWARD = 32  # in the unit


class Scaling(Stateful):
    """The unit of value is the mean size of the rewards so far that were not 0.

    Where some are far larger, it is raised, up to their root mean square. Their gradients would
    otherwise be clipped, which biases Q.
    """

    STATE = ("sizes", "squares", "count", "largest", "reward_scale", "has_unit")

    def __init__(self, networks: Networks, sampler: Sampler, scale_rewards: bool = True) -> None:
        self.networks, self.sampler, self.scale_rewards = networks, sampler, scale_rewards
        self.sizes, self.squares, self.count, self.largest = np.zeros((4, len(networks.seeds)))
        self.reward_scale = np.ones(len(networks.seeds), np.float32)
        self.has_unit, self._all_have_a_unit = np.zeros(len(networks.seeds), bool), False

    def before_update(self, updates: int) -> None:
        periods = 1 if updates <= LATER_FROM else LATER_TIMES_RARER
        is_due = updates % (periods * EVERY_UPDATES) == 0
        if is_due and self.networks.q.encoder.adapts:
            index = to_device(self.sampler.any_steps(SAMPLE), self.networks.q.device)
            self.networks.q.encoder.adapt(self.sampler.replay.observations(index), periods)
        if is_due or not self._all_have_a_unit:  # No batch may hold a seed's first reward unscaled.
            self._adapt_rewards(is_due)

    def start_from(self, reward_scale: np.ndarray, weight: float = 1000) -> None:
        """As if `weight` rewards of that size had been seen."""
        self.reward_scale[:] = reward_scale
        self.squares[:], self.count[:] = weight * self.reward_scale.astype(float) ** 2, weight
        self.sizes[:] = weight * self.reward_scale
        self.largest[:], self.has_unit[:] = reward_scale, True
        if not self.scale_rewards:
            self.reward_scale[:] = 1
            self.networks.q.reward_scale.fill_(1)
            self._keep_values(reward_scale, np.zeros(len(reward_scale), bool))

    def state_dict(self) -> Any:
        self._count_new_rewards()
        return super().state_dict()

    def _count_new_rewards(self) -> None:
        rewards = self.sampler.replay.take_new_rewards()
        self.sizes = _added_in_turn(self.sizes, np.abs(rewards))
        self.squares = _added_in_turn(self.squares, np.square(rewards))
        self.count += np.count_nonzero(rewards, 1)
        self.largest = np.maximum(self.largest, np.abs(rewards).max(1, initial=0))

    def _adapt_rewards(self, every_seed: bool) -> None:
        self._count_new_rewards()
        is_first = (self.count > 0) & ~self.has_unit
        changing = (is_first | (self.has_unit & every_seed)) & self.scale_rewards
        self.has_unit |= is_first
        self._all_have_a_unit = bool(self.has_unit.all())
        before = self.reward_scale.copy()
        count = np.maximum(self.count, 1)
        raised = np.minimum(self.largest / LARGEST_REWARD, np.sqrt(self.squares / count))
        self.reward_scale[changing] = np.maximum(self.sizes / count, raised)[changing]
        if (self.reward_scale != before).any():
            writable(self.networks.q.reward_scale)[...] = self.reward_scale[:, None]
            self._keep_values(before / self.reward_scale, is_first)

    def _keep_values(self, factor: np.ndarray, is_first: np.ndarray) -> None:
        """What has been learned keeps its meaning in the new unit (van Hasselt et al. 2016b)."""
        networks, head = self.networks, self.networks.online.head
        if not (isinstance(head, Categorical) and head.fixed):
            factor[is_first] = 1  # Before the first reward there was no unit to keep.
        factors = torch.from_numpy(factor).to(networks.q.device)
        for network in {networks.online, networks.target}:
            network.rescale(factors)
        if isinstance(head, Categorical):
            head.support.mul_(factors[:, None])


def _added_in_turn(totals: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """One by one, so that a sum does not depend on when it is taken."""
    terms = np.broadcast_to(terms, (len(totals), terms.shape[1]))
    return np.column_stack([totals, terms]).cumsum(1)[:, -1]
