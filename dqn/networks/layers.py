"""Layers that hold one independent set of weights for each seed."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dqn.common.errors import require
from dqn.networks.kernels import affine
from dqn.streams import Streams
from dqn.transfer import writable


class Dense(nn.Module):
    """[seeds, batch, inputs] -> [seeds, batch, outputs], initialised as `nn.Linear` is."""

    def __init__(self, inputs: int, outputs: int, random: Streams) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.weight = nn.Parameter(_as_float(bound * (2 * random.uniform(inputs, outputs) - 1)))
        self.bias = nn.Parameter(_as_float(bound * (2 * random.uniform(1, outputs) - 1)))

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.weight, self.bias)


class NoisyDense(Dense):
    """Weights with learned, factorised Gaussian noise (Fortunato et al. 2018)."""

    noise: Tensor  # a factor for each input, and then for each output

    def __init__(self, inputs: int, outputs: int, random: Streams) -> None:
        super().__init__(inputs, outputs, random)
        sigma = 0.5 / math.sqrt(inputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma))
        noise = torch.zeros(len(random), 1, inputs + outputs)
        self.register_buffer("noise", noise, persistent=False)

    def set_noise(self, random: Streams | None) -> None:
        noise = self.noise
        normal = 0 if random is None else random.normal(1, noise.shape[2])
        writable(noise)[...] = np.copysign(np.sqrt(np.abs(normal)), normal)

    def forward(self, x: Tensor) -> Tensor:
        input_noise, output_noise = self.noise.split(list(self.weight.shape[1:]), dim=2)
        weight = torch.addcmul(self.weight, self.weight_sigma, input_noise.mT * output_noise)
        return affine(x, weight, torch.addcmul(self.bias, self.bias_sigma, output_noise))


class PerSeed(nn.Module):
    """One copy of an ordinary module for each seed, so the module need not know of the axis."""

    def __init__(self, make: Callable[[], nn.Module], random: Streams) -> None:
        super().__init__()
        self.copies = nn.ModuleList()
        for seed in random.new_seeds():
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                self.copies.append(make())
        separate = sum(len(list(copy.parameters())) for copy in self.copies)
        require(
            separate == len(list(self.parameters())),
            "network.torso gives the seeds the same weights: it must make a new module each time",
        )
        self._dropout_seeds: list[int] | None = None

    def set_noise(self, random: Streams | None) -> None:
        self._dropout_seeds = None if random is None else random.new_seeds()

    def forward(self, x: Tensor) -> Tensor:
        outputs, in_cuda_graph = [], x.is_cuda and torch.cuda.is_current_stream_capturing()
        for index, module in enumerate(self.copies):
            if self.training and self._dropout_seeds and not in_cuda_graph:
                # Dropout draws from the global generator, which the seeds must not share.
                cuda = torch.cuda.default_generators
                generator = cuda[x.device.index] if x.is_cuda else torch.default_generator
                generator.manual_seed(self._dropout_seeds[index])
            outputs.append(module(x[index]).flatten(1))
        return torch.stack(outputs) if len(outputs) > 1 else outputs[0][None]


def _as_float(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))
