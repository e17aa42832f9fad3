"""Layers that hold one independent set of weights for each seed.

Like all of the network they count axes from the end, so they also work as one seed's view.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dqn.tensors.operators import affine
from dqn.tensors.rng import Rng
from dqn.tensors.transfer import writable


class Dense(nn.Module):
    """x @ weight + bias, initialised as `nn.Linear` is. `weight` is [inputs, outputs]."""

    def __init__(self, inputs: int, outputs: int, rng: Rng, copies: tuple[int, ...] = ()) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.weight, self.bias = (
            nn.Parameter(_as_float(bound * (2 * rng.uniform(*copies, rows, outputs) - 1)))
            for rows in (inputs, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.weight, self.bias)


class NoisyDense(Dense):
    """Weights with learned, factorised Gaussian noise (Fortunato et al. 2018)."""

    noise: Tensor  # a factor for each input, and then for each output

    def __init__(self, inputs: int, outputs: int, rng: Rng) -> None:
        super().__init__(inputs, outputs, rng)
        sigma = 0.5 / math.sqrt(inputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma))
        self.register_buffer("noise", torch.zeros(len(rng), 1, inputs + outputs), persistent=False)

    def set_noise(self, rng: Rng | None) -> None:
        noise = self.noise
        normal = 0 if rng is None else rng.normal(1, noise.shape[-1])
        writable(noise)[...] = np.copysign(np.sqrt(np.abs(normal)), normal)

    def forward(self, x: Tensor) -> Tensor:
        input_noise, output_noise = self.noise.split(list(self.weight.shape[-2:]), dim=-1)
        weight = torch.addcmul(self.weight, self.weight_sigma, input_noise.mT * output_noise)
        return affine(x, weight, torch.addcmul(self.bias, self.bias_sigma, output_noise))


class Lookup(Dense):
    """The same for a one-hot input, from the places of its ones: [batch, places]."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_floating_point():  # the one-hot input itself
            return super().forward(x)
        index = x.flatten(-2)[..., None].expand(*x.shape[:-2], -1, self.weight.shape[-1])
        return self.weight.gather(-2, index).unflatten(-2, x.shape[-2:]).sum(-2) + self.bias


class DensePerMember(Dense):
    """A layer for each member of an ensemble. Its input is [members x batch, inputs]."""

    def __init__(self, inputs: int, outputs: int, rng: Rng, members: int) -> None:
        super().__init__(inputs, outputs, rng, (members,))

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.flatten(0, -3), self.bias.flatten(0, -3)
        outputs = torch.baddbmm(bias, x.reshape(len(weight), -1, x.shape[-1]), weight)
        return outputs.view(*x.shape[:-1], -1)


def _as_float(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))
