"""An ensemble of Q-functions, each with a random prior of its own (Osband et al. 2018).

Member k is f_k + p_k. Only f_k learns, so the members agree where there is data, and differ by
their priors where there is none. They share the torso and the first hidden layer, as in Osband et
al. 2016, so a wide input is paid for once.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dqn.batch import ForEachMember
from dqn.common.errors import require
from dqn.envs.spaces import pick
from dqn.networks.encoder import Encoder, OneHot
from dqn.networks.heads import HeadPerSeed
from dqn.networks.layers import Dense, DensePerMember, Lookup
from dqn.networks.q_network import Estimate, QNetwork
from dqn.tensors.rng import Rng


class Prior(nn.Module):
    """A random function of the observation for each member and action. It never learns."""

    WIDTH = 32
    scale: Tensor

    def __init__(
        self, first: type[Dense], inputs: int, outputs: int, scale: float, rng: Rng
    ) -> None:
        super().__init__()
        self.features, self.mix = first(inputs, self.WIDTH, rng), Dense(self.WIDTH, outputs, rng)
        self.register_buffer("scale", torch.full((len(rng), 1, 1), float(scale)))
        self.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.layer_norm(self.features(x), [self.WIDTH])
        return self.scale * self.mix(x.abs()) * 1.73  # `mix` alone would give a variance of 1 / 3


class Ensemble(QNetwork):
    def __init__(
        self,
        encoder: Encoder,
        actions: int,
        rng: Rng,
        hidden: Sequence[int],
        *,
        members: int,
        prior_scale: float,
        **options: Any,
    ) -> None:
        """`prior_scale` is about the priors' standard deviation."""
        self._first_kind: type[Dense] = Dense
        [part, *others] = encoder.parts
        if isinstance(part, OneHot) and not others and options.get("torso") is None:
            part.as_positions, self._first_kind = True, Lookup  # a table of any size is cheap
        dense = partial(DensePerMember, members=members)
        super().__init__(encoder, actions, rng, hidden, dense=dense, **options)
        self._require_head_that_fits(prior_scale)
        self.members, self._paths = members, encoder.paths
        inputs = sum(torch.Size(shape).numel() for shape in encoder.shapes)
        self.prior = Prior(self._first_kind, inputs, members * actions, prior_scale, rng)

    def forward(self, given: Any) -> Estimate:
        """Of a bare observation, the members' mean."""
        if isinstance(given, ForEachMember):
            return self._of_each_member(given.observation)
        axis, estimate = self.batch_axis, self._of_each_member(given)
        return Estimate(*(x.unflatten(axis, (self.members, -1)).mean(axis) for x in estimate))

    def rescale(self, factor: Tensor) -> None:
        super().rescale(factor)
        self.prior.scale.mul_(factor[:, None, None])

    def _of_each_member(self, observation: Any) -> Estimate:
        """[members x batch, ...]"""
        x = self._activated(self.first(self._through_torsos(observation)))
        x = x.unsqueeze(-3).expand(*x.shape[:-2], self.members, -1, -1).flatten(-3, -2)
        _, outputs, features = self._estimate(x)
        parts = [pick(observation, path).flatten(self.batch_axis + 1) for path in self._paths]
        prior = self.prior(torch.cat(parts, -1) if len(parts) > 1 else parts[0])
        prior = prior.unflatten(-1, (self.members, -1)).transpose(-3, -2).flatten(-3, -2)
        outputs = outputs + (prior[..., None] if self.head.width else prior)
        return Estimate(self.head.q_values(outputs), outputs, features)

    def _require_head_that_fits(self, prior_scale: float) -> None:
        """Either fault would leave the members with nothing to disagree about."""
        if not isinstance(self.head, HeadPerSeed):
            return
        require(
            any(isinstance(layer, DensePerMember) for layer in self.layers),
            "an ensemble's members share a head's output_layer and the first hidden layer, so "
            "they need a second layer in network.hidden",
        )
        head: Any = self.head.copies[0]
        outputs = torch.zeros(1, self.actions, *filter(None, [head.width]))
        require(
            not (prior_scale and torch.equal(head.q_values(outputs), head.q_values(outputs + 1))),
            "a prior is added to each of a head's outputs, which leaves this head's Q-values as "
            "they are: set network.prior_scale=0",
        )

    def _make_trunk(self, inputs: int, hidden: Sequence[int], dense: Any, rng: Rng) -> list[int]:
        self.first = self._first_kind(inputs, hidden[0], rng)
        return list(hidden)
