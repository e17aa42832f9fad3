"""The Q-network: torsos, hidden layers and a head."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from dqn.common import names
from dqn.common.errors import UserError, require
from dqn.config import NetworkConfig
from dqn.networks.encoder import Encoder, Inputs
from dqn.networks.heads import Implicit, make_head
from dqn.networks.kernels import silu
from dqn.networks.layers import Dense, NoisyDense, PerSeed
from dqn.networks.torsos import TORSOS, fitting_torso
from dqn.streams import Streams


class QNetwork(nn.Module):
    def __init__(
        self, encoder: Encoder, actions: int, config: NetworkConfig, noisy: bool, random: Streams
    ) -> None:
        super().__init__()
        self.actions, self.layer_norm, self.dueling = actions, config.layer_norm, config.dueling
        self.activation = silu if config.activation == "silu" else torch.relu
        self.torsos, features = _make_torsos(encoder, config, random)
        widths = [features, *config.hidden]
        # IQN's fractions enter before the last hidden layer, but never multiply raw observations.
        self.fractions_enter = max(len(config.hidden) - 1, 0 if self.torsos else 1)
        self.head = make_head(config, widths[: self.fractions_enter + 1][-1], random)
        self.implicit = isinstance(self.head, Implicit)
        per_action = 1 if self.implicit else self.head.width or 1
        widths.append((actions + config.dueling) * per_action)
        dense = NoisyDense if noisy else Dense
        self.layers: Sequence[Dense] = nn.ModuleList(  # type: ignore[assignment]
            dense(inputs, outputs, random) for inputs, outputs in pairwise(widths)
        )
        self._noisy = [module for module in self.modules() if hasattr(module, "set_noise")][1:]
        self.eval()

    def forward(self, inputs: Inputs) -> Tensor:
        """[seeds, batch, actions], with a last axis more for a distributional head."""
        *_, output = self.layers
        if inputs.bfloat16:
            with torch.autocast(output.weight.device.type, torch.bfloat16, cache_enabled=False):
                x = self._features(inputs).bfloat16()
        else:
            x = self._features(inputs)
        for depth, layer in enumerate(self.layers):
            if self.implicit and depth == self.fractions_enter:
                x = self.head.condition(x)  # type: ignore[operator]
            if layer is output:
                break
            x = layer.forward(x)
            if self.layer_norm:
                x = torch.layer_norm(x, x.shape[-1:])
            x = self.activation(x)
        x = output.forward(x.float())  # Actions differ by too little of their values for bfloat16.
        if self.implicit:
            x = x.unflatten(1, (-1, self.head.width)).transpose(2, 3)
        elif self.head.width:
            x = x.unflatten(2, (-1, self.head.width))
        if self.dueling:  # Wang et al. 2016, equation 9
            value, advantage = x.split([1, self.actions], dim=2)
            x = advantage + (value - advantage.mean(2, keepdim=True))
        return x

    def forward_for_learning(self, inputs: Inputs) -> Tensor:
        """The only pass in which a torso's batch norm and dropout are in training mode."""
        self.torsos.train()
        try:
            return self.forward(inputs)
        finally:
            self.torsos.eval()

    def q_values(self, inputs: Inputs) -> Tensor:
        return self.head.q_values(self.forward(inputs))

    def set_noise(self, random: Streams | None) -> None:
        """Draw new noise, or switch it off with None. `train` and `eval` do not touch it."""
        for module in self._noisy:
            module.set_noise(random)  # type: ignore[operator]

    def _features(self, inputs: Inputs) -> Tensor:
        if not inputs.images:
            assert inputs.vector is not None
            return self.torsos[0](inputs.vector) if self.torsos else inputs.vector
        parts = [torso(image) for torso, image in zip(self.torsos, inputs.images, strict=True)]
        if inputs.vector is not None:
            parts.append(inputs.vector)
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def _make_torsos(
    encoder: Encoder, config: NetworkConfig, random: Streams
) -> tuple[nn.ModuleList, int]:
    """A torso for each image or, with no image, for the vector; and the features that result."""
    shapes: Sequence[Sequence[int]] = encoder.image_shapes
    if not shapes and config.torso not in ("auto", "none"):
        shapes, features = [(encoder.vector_size,)], 0
    else:
        features = encoder.vector_size
    require(shapes or not config.torso_kwargs, "network.torso_kwargs is set, but there is no torso")
    torsos = nn.ModuleList()
    for shape in shapes:
        torso = PerSeed(_torso_factory(config, shape), random).eval()
        with torch.no_grad():  # also gives lazy modules their sizes
            features += torso(torch.zeros(len(random), 2, *shape)).shape[-1]
        for parameter in torso.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        torsos.append(torso)
    return torsos, features


def _torso_factory(config: NetworkConfig, shape: Sequence[int]) -> Callable[[], nn.Module]:
    if config.torso == "none":
        return nn.Identity
    name = fitting_torso(shape) if config.torso == "auto" else config.torso
    make = names.resolve("network.torso", name, TORSOS)
    try:
        inspect.signature(make).bind(shape, **config.torso_kwargs)
    except TypeError as error:
        raise UserError(f"network.torso={name} is called with the input's shape: {error}") from None
    return partial(make, shape, **config.torso_kwargs)
