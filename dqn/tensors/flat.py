"""Gathers a network's weights into one [seeds, weights] tensor.

An optimiser step, a gradient norm or a target sync is then one operation, however many layers
and seeds there are.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.tensors.per_seed import PerSeed

# Every layer starts on a cache line, so rounding cannot depend on a seed's place among the others.
ALIGNMENT = 16


class FlatWeights:
    def __init__(self, network: nn.Module, num_seeds: int) -> None:
        """Makes the network's parameters views of `values`. Move it to its device first."""
        self._seed_of: dict[Tensor, int] = {
            parameter: seed
            for module in network.modules()
            if isinstance(module, PerSeed)
            for seed, copy in enumerate(module.copies)
            for parameter in copy.parameters()
        }
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        starts, ends = [], [0] * num_seeds
        for parameter in self.parameters:
            seed = self._seed_of.get(parameter)  # None where the parameter has the seed axis itself
            size = parameter.numel() // (num_seeds if seed is None else 1)
            starts.append(ends[seed or 0])
            for owner in range(num_seeds) if seed is None else [seed]:
                ends[owner] += -(-size // ALIGNMENT) * ALIGNMENT
        width = ends[0]
        self.values = self.parameters[0].new_zeros(num_seeds, width)
        for parameter, start in zip(self.parameters, starts, strict=True):
            shape, strides = parameter.shape, parameter.stride()
            if (seed := self._seed_of.get(parameter)) is None:
                view = self.values.as_strided(shape, (width, *strides[1:]), start)
            else:
                view = self.values.as_strided(shape, strides, seed * width + start)
            parameter.data = view.copy_(parameter.detach())
        self.gradient = torch.zeros_like(self.values)
        self.gradient_parts = [part_for(p, self.gradient) for p in self.parameters]
        self._own = len(self.parameters)

    def add_views(self, parameters: Iterable[nn.Parameter]) -> None:
        """Further parameters in this memory. Their gradients add to those of what they alias."""
        known = set(self.parameters)
        views = [p for p in parameters if p.requires_grad and p not in known]
        self.parameters += views
        self.gradient_parts += [part_for(p, self.gradient) for p in views]

    def store(self, gradients: Sequence[Tensor | None]) -> None:
        for position, gradient in enumerate(gradients):
            part = self.gradient_parts[position]
            if position < self._own:
                part.zero_() if gradient is None else part.copy_(gradient)
            elif gradient is not None:
                part.add_(gradient)

    @contextlib.contextmanager
    def sparing_the_frozen(self) -> Iterator[None]:
        """Momentum and weight decay would go on moving a weight that was frozen after the start."""
        frozen = [(p.detach(), p.clone()) for p in self.parameters if not p.requires_grad]
        yield
        for weight, before in frozen:
            weight.copy_(before)

    def holds(self, parameter: Tensor) -> bool:
        return parameter.untyped_storage().data_ptr() == self.values.untyped_storage().data_ptr()

    def of_seed(self, index: int) -> list[Tensor]:
        """One seed's weights, each in its own shape."""
        return [
            parameter.detach() if parameter in self._seed_of else parameter.detach()[index]
            for parameter in self.parameters[: self._own]
            if self._seed_of.get(parameter, index) == index
        ]


def part_for(parameter: Tensor, flat: Tensor) -> Tensor:
    """The part of `flat`, a tensor laid out as the weights are, that goes with `parameter`."""
    return flat.as_strided(parameter.shape, parameter.stride(), parameter.storage_offset())


def backward(loss: Tensor, networks: Sequence[FlatWeights]) -> None:
    """One backward pass, into the flat `gradient` of each network."""
    if not loss.requires_grad:
        raise UserError("the loss depends on no weight: is each term detached, or under no_grad?")
    trained = [p for weights in networks for p in weights.parameters if p.requires_grad]
    gradients = iter(torch.autograd.grad(loss, trained, allow_unused=True))
    for weights in networks:
        weights.store([next(gradients) if p.requires_grad else None for p in weights.parameters])
