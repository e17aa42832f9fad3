"""Heads: what the network's outputs for an action mean, and how far they are from a target.

Outputs are [batch, actions] for the scalar head, with a last axis of `width` for the others.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dqn import losses
from dqn.networks.layers import Dense
from dqn.tensors.per_seed import PerSeed
from dqn.tensors.rng import Rng, TensorRng
from dqn.tensors.transfer import writable


class Head(nn.Module):
    """The scalar head, Q(s, a) itself. A head of your own overrides what differs."""

    width: int | None = None  # outputs for each action
    default_error_loss: losses.ErrorLoss = staticmethod(losses.squared)

    def output_layer(self, features: int, actions: int) -> nn.Module | None:
        """A module from [batch, features] to the outputs, or None for one dense layer."""
        return None

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs

    def bootstrap(self, outputs: Tensor) -> Tensor:
        """What a target needs of each action at the next state. The target rule picks from it."""
        return self.q_values(outputs)

    def target(self, next_value: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        return torch.addcmul(reward, discount, next_value)

    def loss(
        self, outputs: Tensor, target: Tensor, error_loss: losses.ErrorLoss, rng: TensorRng
    ) -> Tensor:
        """[batch], from the outputs for the actions taken."""
        return error_loss(target - outputs)

    def priority(self, loss: Tensor, td_error: Tensor) -> Tensor:
        return td_error.abs()


class Rescaled(Head):
    """The output is h(Q), so that returns of any size fit with no clipping (Pohlen et al. 2018)."""

    def q_values(self, outputs: Tensor) -> Tensor:
        return losses.unsquashed(outputs)

    def target(self, next_value: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        return losses.squashed(torch.addcmul(reward, discount, next_value))

    def priority(self, loss: Tensor, td_error: Tensor) -> Tensor:
        return loss.sqrt()  # the error in h(Q)


class Categorical(Head):
    """C51: the probabilities of evenly spaced returns (Bellemare et al. 2017)."""

    support: Tensor  # [seeds, 2]: the lowest and the highest atom
    clipped: Tensor  # [seeds]: a running mean of the targets' share that falls outside it
    spacing: Tensor

    def __init__(self, num_seeds: int, atoms: int, support: tuple[float, float] | None) -> None:
        """With no `support`, it grows to fit the rewards."""
        super().__init__()
        self.width, self.fixed = atoms, support is not None
        self.register_buffer("support", torch.tensor(support or (0.0, 1e-30)).repeat(num_seeds, 1))
        self.register_buffer("clipped", torch.zeros(num_seeds))
        spacing = torch.linspace(0, 1, atoms).repeat(num_seeds, 1, 1)
        self.register_buffer("spacing", spacing, persistent=False)

    def q_values(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(-1) * self._atoms().unsqueeze(-2)).sum(-1)

    def bootstrap(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def target(self, next_value: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        values = reward[..., None] + discount[..., None] * self._atoms()
        low, high = self.support[..., :1, None], self.support[..., 1:, None]
        if self.fixed:
            outside = (next_value * ((values < low) | (values > high))).sum(-1).mean(-1)
            self.clipped.lerp_(outside, 0.01)
        else:
            # r + d z lies between z and r / (1 - d), so a support that holds these never clips.
            forever = (reward / (1 - discount))[..., None]
            low.copy_(low.minimum(forever.amin(-2, keepdim=True)))
            high.copy_(high.maximum(forever.amax(-2, keepdim=True)))
        return losses.project(values, next_value, low, high)

    def loss(
        self, outputs: Tensor, target: Tensor, error_loss: losses.ErrorLoss, rng: TensorRng
    ) -> Tensor:
        return losses.kl_divergence(outputs, target)

    def priority(self, loss: Tensor, td_error: Tensor) -> Tensor:
        return loss.clamp(min=0)  # Rounding can take a divergence below 0.

    def _atoms(self) -> Tensor:
        return torch.lerp(self.support[..., :1, None], self.support[..., 1:, None], self.spacing)


class Quantile(Head):
    """QR-DQN: the return's quantiles at evenly spaced fractions (Dabney et al. 2018a)."""

    default_error_loss = staticmethod(torch.abs)
    fractions: Tensor  # [seeds, quantiles]

    def __init__(self, num_seeds: int, quantiles: int) -> None:
        super().__init__()
        self.width = quantiles
        midpoints = (torch.arange(quantiles) + 0.5) / quantiles
        self.register_buffer("fractions", midpoints.repeat(num_seeds, 1), persistent=False)

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs.mean(-1)

    def bootstrap(self, outputs: Tensor) -> Tensor:
        return outputs

    def target(self, next_value: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
        return torch.addcmul(reward[..., None], discount[..., None], next_value)

    def loss(
        self, outputs: Tensor, target: Tensor, error_loss: losses.ErrorLoss, rng: TensorRng
    ) -> Tensor:
        error = target[..., None, :] - outputs[..., None]  # every sample against every quantile
        weights = losses.quantile_weights(error, self.fractions[..., None, :, None])
        return (weights * error_loss(error)).mean(-1).sum(-1)


class Implicit(Quantile):
    """IQN: quantiles at fractions that are drawn anew and fed in (Dabney et al. 2018b)."""

    COSINES = 64
    frequencies: Tensor

    def __init__(self, quantiles: int, features: int, rng: Rng) -> None:
        """`features` is the width of the layer at which the fractions enter."""
        super().__init__(len(rng), quantiles)
        self.embedding = Dense(self.COSINES, features, rng)
        frequencies = math.pi * torch.arange(self.COSINES).repeat(len(rng), 1, 1)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def set_noise(self, rng: Rng | None) -> None:
        """One fraction from each equal slice of [0, 1], shared by the batch; or their midpoints."""
        count = self.fractions.shape[-1]
        offsets = 0.5 if rng is None else rng.uniform(count)
        writable(self.fractions)[...] = (np.arange(count) + offsets) / count

    def condition(self, features: Tensor) -> Tensor:
        """[batch, features] -> [batch x quantiles, features]."""
        embedded = self.embedding((self.fractions[..., None] * self.frequencies).cos()).relu()
        return (features[..., None, :] * embedded[..., None, :, :]).flatten(-3, -2)


class HeadPerSeed(PerSeed):
    """A user's head, which knows nothing of the seed axis."""

    @property
    def width(self) -> int | None:
        return self.copies[0].width  # type: ignore[return-value]

    @property
    def default_error_loss(self) -> Callable[[Tensor], Tensor]:
        return self.copies[0].default_error_loss  # type: ignore[return-value]

    def q_values(self, outputs: Tensor) -> Tensor:
        return self.each(outputs, method="q_values")

    def bootstrap(self, outputs: Tensor) -> Tensor:
        return self.each(outputs, method="bootstrap")

    def target(self, *arguments: Tensor) -> Tensor:
        return self.each(*arguments, method="target")

    def loss(self, *arguments: object) -> Tensor:
        return self.each(*arguments, method="loss")

    def priority(self, *arguments: Tensor) -> Tensor:
        return self.each(*arguments, method="priority")
