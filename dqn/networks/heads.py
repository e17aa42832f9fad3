"""Heads: what the network's outputs for an action mean, and how far they are from a target.

Outputs are [seeds, batch, actions] for the scalar head, with a last axis of atoms or quantiles
for the others.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dqn import losses
from dqn.config import NetworkConfig
from dqn.networks.layers import Dense
from dqn.streams import Streams
from dqn.transfer import writable

Loss = Callable[[Tensor], Tensor]


class Head(nn.Module):
    """The scalar head, Q(s, a) itself."""

    width: int | None = None  # outputs for each action
    default_loss: Loss = staticmethod(losses.squared)

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs

    def target(
        self, outputs: Tensor, follow: Callable[[Tensor], Tensor], reward: Tensor, discount: Tensor
    ) -> Tensor:
        """The Bellman target, from the target network's `outputs` at the next state."""
        return torch.addcmul(reward, discount, follow(outputs))

    def loss(self, chosen: Tensor, target: Tensor, penalty: Loss) -> Tensor:
        """[seeds, batch], from the outputs for the actions taken."""
        return penalty(target - chosen)

    def priority(self, loss: Tensor, td_error: Tensor) -> Tensor:
        return td_error.abs()

    def change_unit(self, factor: Tensor) -> None:
        """The network's unit has changed, and values in it grow by `factor`, [seeds, 1]."""


class Categorical(Head):
    """C51: the probabilities of evenly spaced returns (Bellemare et al. 2017)."""

    support: Tensor  # [seeds, 2]: the lowest and the highest atom
    clipped: Tensor  # [seeds]: a running mean of the targets' share that falls outside it
    spacing: Tensor

    def __init__(self, config: NetworkConfig, num_seeds: int) -> None:
        super().__init__()
        self.width, self.fixed = config.atoms, config.value_min is not None
        support = [config.value_min, config.value_max] if self.fixed else [0.0, 1e-30]
        self.register_buffer("support", torch.tensor(support).repeat(num_seeds, 1))
        self.register_buffer("clipped", torch.zeros(num_seeds))
        self.register_buffer("spacing", torch.linspace(0, 1, config.atoms), persistent=False)

    def q_values(self, outputs: Tensor) -> Tensor:
        atoms = self._atoms()
        return (outputs.softmax(-1) * (atoms if outputs.dim() == 3 else atoms[:, None])).sum(-1)

    def target(
        self, outputs: Tensor, follow: Callable[[Tensor], Tensor], reward: Tensor, discount: Tensor
    ) -> Tensor:
        values = reward[..., None] + discount[..., None] * self._atoms()
        probabilities = follow(outputs.softmax(-1))
        low, high = self.support[:, :1, None], self.support[:, 1:, None]
        if self.fixed:
            outside = (probabilities * ((values < low) | (values > high))).sum(-1).mean(-1)
            self.clipped.lerp_(outside, 0.01)
        else:
            # r + d z lies between z and r / (1 - d), so a support that holds these never clips.
            forever = (reward / (1 - discount))[..., None]
            low.copy_(low.minimum(forever.amin(1, keepdim=True)))
            high.copy_(high.maximum(forever.amax(1, keepdim=True)))
        # Logits, as the outputs are, so that `q_values` reads a target too.
        return losses.project(values, probabilities, low, high).log()

    def loss(self, chosen: Tensor, target: Tensor, penalty: Loss) -> Tensor:
        return losses.cross_entropy(chosen, target.exp())

    def priority(self, loss: Tensor, td_error: Tensor) -> Tensor:
        return loss

    def change_unit(self, factor: Tensor) -> None:
        self.support.mul_(factor)

    def _atoms(self) -> Tensor:
        return torch.lerp(self.support[:, :1, None], self.support[:, 1:, None], self.spacing)


class Quantile(Head):
    """QR-DQN: the return's quantiles at evenly spaced fractions (Dabney et al. 2018a)."""

    default_loss = staticmethod(torch.abs)
    fractions: Tensor  # [seeds, quantiles]

    def __init__(self, config: NetworkConfig, num_seeds: int) -> None:
        super().__init__()
        self.width = config.quantiles
        midpoints = (torch.arange(config.quantiles) + 0.5) / config.quantiles
        self.register_buffer("fractions", midpoints.repeat(num_seeds, 1), persistent=False)

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def target(
        self, outputs: Tensor, follow: Callable[[Tensor], Tensor], reward: Tensor, discount: Tensor
    ) -> Tensor:
        return super().target(outputs, follow, reward[..., None], discount[..., None])

    def loss(self, chosen: Tensor, target: Tensor, penalty: Loss) -> Tensor:
        error = target[:, :, None, :] - chosen[:, :, :, None]  # every sample against every quantile
        weights = losses.quantile_weights(error, self.fractions[:, None, :, None])
        return (weights * penalty(error)).mean(3).sum(2)


class Implicit(Quantile):
    """IQN: quantiles at fractions that are drawn anew and fed in (Dabney et al. 2018b)."""

    COSINES = 64
    frequencies: Tensor

    def __init__(self, config: NetworkConfig, features: int, random: Streams) -> None:
        super().__init__(config, len(random))
        self.embedding = Dense(self.COSINES, features, random)
        self.register_buffer("frequencies", math.pi * torch.arange(self.COSINES), persistent=False)

    def set_noise(self, random: Streams | None) -> None:
        """One fraction from each equal slice of [0, 1], shared by the batch; or their midpoints."""
        count = self.fractions.shape[1]
        offsets = 0.5 if random is None else random.uniform(count)
        writable(self.fractions)[...] = (np.arange(count) + offsets) / count

    def condition(self, features: Tensor) -> Tensor:
        """[seeds, batch, features] -> [seeds, batch x quantiles, features]."""
        embedded = self.embedding((self.fractions[..., None] * self.frequencies).cos()).relu()
        return (features[:, :, None] * embedded[:, None]).flatten(1, 2)


def make_head(config: NetworkConfig, features: int, random: Streams) -> Head:
    """`features` is the width at which IQN's fractions enter."""
    if config.head == "categorical":
        return Categorical(config, len(random))
    if config.head == "quantile":
        return Quantile(config, len(random))
    return Implicit(config, features, random) if config.head == "implicit" else Head()
