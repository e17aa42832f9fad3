"""The Q-network: torsos, hidden layers and a head."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dqn.common.errors import require
from dqn.envs.spaces import Path, nest, pick
from dqn.networks.encoder import Encoder, Image
from dqn.networks.heads import Categorical, Head, HeadPerSeed, Implicit
from dqn.networks.layers import Dense, NoisyDense
from dqn.networks.torsos import fitting_torso
from dqn.tensors.operators import autocast_dtype, silu
from dqn.tensors.per_seed import PerSeed
from dqn.tensors.rng import Rng

ACTIVATIONS = {"relu": torch.relu, "silu": silu}


class Estimate(NamedTuple):
    """What the network makes of a batch of observations."""

    q: Tensor  # [batch, actions]
    outputs: Tensor  # the same, with a last axis more for a distributional head
    features: Tensor  # [batch, width]: the last hidden layer


class QNetwork(nn.Module):
    batch_axis = 1  # after the seeds' axis; 0 in one seed's view
    state_size = 0  # numbers that it carries from one step to the next

    def __init__(
        self,
        encoder: Encoder,
        actions: int,
        rng: Rng,
        hidden: Sequence[int] = (64, 64),
        *,
        head: Callable[[int, Rng], Head | HeadPerSeed] = lambda features, rng: Head(),
        torso: Callable[[Any], nn.Module] | None = None,
        structured: bool = False,
        activation: str = "silu",
        layer_norm: bool = True,
        dueling: bool = False,
        dense: Callable[[int, int, Rng], nn.Module] = Dense,
    ) -> None:
        """`torso` is made from an input's shape. With None, each image gets one that fits it."""
        super().__init__()
        self.actions, self.layer_norm, self.dueling = actions, layer_norm, dueling
        self.activation, self.structured = ACTIVATIONS[activation], structured
        parts = list(zip(encoder.paths, encoder.parts, strict=True))
        self._images = [path for path, part in parts if isinstance(part, Image)]
        self._vectors = [path for path, part in parts if not isinstance(part, Image)]
        widths = self._make_trunk(self._make_torsos(encoder, torso, rng), hidden, dense, rng)
        self.num_features = widths[-1]

        # IQN's fractions enter before the last hidden layer, but never multiply raw observations.
        is_raw = not self.torsos and len(widths) > len(hidden)
        self.fractions_enter = max(len(widths) - 2, int(is_raw))
        self.head = head(widths[: self.fractions_enter + 1][-1], rng)
        self.implicit = isinstance(self.head, Implicit)
        rows = actions + dueling
        layers: list[nn.Module] = [dense(*sizes, rng) for sizes in pairwise(widths)]
        per_action = 1 if self.implicit else self.head.width or 1
        output = self._heads_own_layer(rows, rng) or dense(widths[-1], rows * per_action, rng)
        self.layers = nn.ModuleList([*layers, output])
        self._noisy = [x for x in self.modules() if isinstance(x, NoisyDense | Implicit)]
        self.eval()

    def forward(self, observation: Any) -> Estimate:
        """`observation` is scaled, as the encoder gives it."""
        return self._estimate(self._through_torsos(observation))

    def _estimate(self, x: Tensor) -> Estimate:
        x = x.to(dtype := autocast_dtype(x))
        *hidden, output = self.layers
        for depth, layer in enumerate(self.layers):
            if self.implicit and depth == self.fractions_enter:
                x = self.head.condition(x)  # type: ignore[operator]
            if depth < len(hidden):
                x = self._activated(layer(x))
        features = x.float()
        if dtype != torch.float32:  # Actions differ by too little of their values for bfloat16.
            with torch.autocast(x.device.type, enabled=False):
                x = output(features)
        else:
            x = output(features)

        action_axis = self.batch_axis + 1
        if self.implicit:
            x = x.unflatten(-2, (-1, self.head.width)).transpose(-2, -1)
            features = features.unflatten(-2, (-1, self.head.width)).mean(-2)
        elif self.head.width:
            x = x.flatten(action_axis).unflatten(-1, (-1, self.head.width))
        if self.dueling:  # Wang et al. 2016, equation 9
            value, advantage = x.split([1, self.actions], dim=action_axis)
            x = advantage + (value - advantage.mean(action_axis, keepdim=True))
        return Estimate(self.head.q_values(x), x, features)

    def features(self, observation: Any) -> Tensor:
        return self(observation).features

    def set_noise(self, rng: Rng | None) -> None:
        """Draw new noise, or switch it off with None. `train` and `eval` do not touch it."""
        for module in self._noisy:
            module.set_noise(rng)

    def feature_weights(self) -> Tensor | None:
        """The first layer's, if it reads the observation and layer norm makes Q ignore its size."""
        first: Any = self._modules.get("first") or self.layers[0]  # A trunk has a layer of its own.
        is_normalised = self.layer_norm and first is not self.layers[-1]
        return first.weight if is_normalised and not self.torsos else None

    def rescale(self, factor: Tensor) -> None:
        """Multiply each seed's Q-values by its `factor`, where the head shows how."""
        if isinstance(self.head, Head) and not isinstance(self.head, Categorical):
            for parameter in self.layers[-1].parameters():
                parameter.detach().mul_(factor.view(-1, *[1] * (parameter.dim() - 1)))

    def _activated(self, x: Tensor) -> Tensor:
        return self.activation(torch.layer_norm(x, x.shape[-1:]) if self.layer_norm else x)

    def _make_trunk(self, inputs: int, hidden: Sequence[int], dense: Any, rng: Rng) -> list[int]:
        """What a subclass puts before the layers. Returns their input's width, and their own."""
        return [inputs, *hidden]

    def _through_torsos(self, observation: Any) -> Tensor:
        axis = self.batch_axis + 1
        if self.structured:
            return self.torsos[0](observation).flatten(axis)
        parts = [pick(observation, path).flatten(axis) for path in self._vectors]
        if self._images:
            pairs = zip(self.torsos, self._images, strict=True)
            parts = [torso(pick(observation, path)).flatten(axis) for torso, path in pairs] + parts
        x = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
        return self.torsos[0](x).flatten(axis) if self.torsos and not self._images else x

    def _make_torsos(
        self, encoder: Encoder, make: Callable[[Any], nn.Module] | None, rng: Rng
    ) -> int:
        """One for everything, for each image, or else for the vector. Returns the width after."""
        shapes: dict[Path, tuple[int, ...]] = dict(zip(encoder.paths, encoder.shapes, strict=True))
        blank = nest(encoder.paths, [torch.zeros(len(rng), 2, *x) for x in encoder.shapes])
        if self.structured:
            require(make, "network.structured=true needs a network.torso of your own")
            inputs = [nest(encoder.paths, encoder.shapes)]
        elif self._images or make is None:
            inputs = [shapes[path] for path in self._images]
        else:
            inputs = [(sum(torch.Size(shape).numel() for shape in shapes.values()),)]
        self.torsos = nn.ModuleList(_torso(make or fitting_torso, x, rng) for x in inputs).eval()
        with torch.no_grad():  # also gives lazy modules their sizes
            width = self._through_torsos(blank).shape[-1]
        for parameter in self.torsos.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        return width

    def _heads_own_layer(self, rows: int, rng: Rng) -> nn.Module | None:
        if not isinstance(self.head, HeadPerSeed):
            return None
        heads: Any = self.head.copies
        if type(heads[0]).output_layer is Head.output_layer:
            return None
        size = self.num_features
        return PerSeed.make("output_layer", lambda seed: heads[seed].output_layer(size, rows), rng)


def _torso(make: Callable[[Any], nn.Module], shape: Any, rng: Rng) -> PerSeed:
    return PerSeed.make("network.torso", lambda _: make(shape), rng)
