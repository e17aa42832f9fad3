"""What each part of an update is given: the batch, and the networks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """Each tensor is [batch, ...], after the seeds' axis where there is one.

    A transform gets observations and rewards as the environment gave them. A loss term gets them
    scaled, as the network takes them.
    """

    index: Tensor  # type: ignore[assignment]  # where each transition starts in the replay
    observation: Any  # a tensor, or the dict or tuple that the observation space describes
    action: Tensor
    reward: Tensor  # the discounted sum over the k <= n steps that the episode allows
    discount: Tensor  # 0 after a termination, otherwise gamma^k
    next_observation: Any
    mask: Tensor | None  # the legal actions, if the environment has masks
    next_mask: Tensor | None
    fields: dict[str, Tensor]  # replay.fields, as stored with the first step
    weight: Tensor | None = None  # importance weights
    returns: Tensor | None = None  # with rollouts: the lambda-returns, which are the targets

    # The learner adds these.
    rng: Any = None  # a TensorRng
    updates: Any = None  # how many came before this one, as a tensor
    progress: Any = None  # from 0 to 1 over the run, as a tensor
    estimate: Any = None  # for loss terms: nets.online(observation), with gradients

    def unwrapped(self) -> "Batch":
        """With plain observations, one for each row, whatever the network needs besides."""
        now, following = self.observation, self.next_observation
        if not isinstance(now, WRAPPED):
            return self
        axis, rows = self.action.dim() - 1, self.action.shape[-1]
        now, following = (_repeated(x.observation, axis, rows) for x in (now, following))
        return self._replace(observation=now, next_observation=following)


def _repeated(observation: Any, axis: int, rows: int) -> Any:
    if isinstance(observation, dict):
        return {key: _repeated(x, axis, rows) for key, x in observation.items()}
    if isinstance(observation, tuple):
        return tuple(_repeated(x, axis, rows) for x in observation)
    return torch.cat([observation] * (rows // observation.shape[axis]), axis)


# A recurrent network and an ensemble take more than a bare observation. In their batches,
# `observation` and `next_observation` are one of the following.


class WithState(NamedTuple):
    observation: Any
    state: Tensor  # [batch, size]: the network's state before it


class History(NamedTuple):
    """Sequences of steps. The network gives an estimate for each step."""

    observation: Any  # [sequences x steps, ...]
    state: Tensor  # [sequences, steps, size]: the network's state when the step was taken
    follows: Tensor  # [sequences, steps, 1]: 1 if it came straight after the step before, else 0
    burn_in: "History | None"  # the steps before these


class AfterHistory(NamedTuple):
    """Observations that each came after some step of a history. One may be its episode's last."""

    observation: Any  # [sequences x length, ...]
    history: History
    step: Tensor  # [sequences, length]
    action: Tensor  # [sequences x length, actions]: that step's, one-hot


class ForEachMember(NamedTuple):
    """An ensemble gives [members x batch] estimates for these."""

    observation: Any


WRAPPED = (WithState, History, AfterHistory, ForEachMember)


def with_observations(given: Any, change: Callable[[Any], Any]) -> Any:
    """`given` with `change` applied to each batch of observations in it."""
    if not isinstance(given, WRAPPED):
        return change(given)
    others: Any = [with_observations(x, change) if isinstance(x, WRAPPED) else x for x in given[1:]]
    return type(given)(change(given.observation), *others)


class Nets(NamedTuple):
    """The networks, as a loss term, a transform or a callback sees them."""

    online: Any  # from scaled observations to an `Estimate`
    target: Any
    head: Any
    extra: dict[str, Any]  # extra_networks, by name
    scale: Any  # from observations as the environment gives them to scaled ones
    reward_scale: Tensor  # Rewards and values in the networks' units are divided by this.
    num_actions: int
    num_features: int  # of the last hidden layer
    observation_shape: Any  # of one scaled observation, in its structure

    def scaled(self, batch: Batch) -> Batch:
        """From a batch as the replay gives it to one in the networks' units."""
        return batch._replace(
            observation=self.scale(batch.observation),
            next_observation=self.scale(batch.next_observation),
            reward=(batch.reward / self.reward_scale).float(),
            returns=None if batch.returns is None else (batch.returns / self.reward_scale).float(),
        )
