"""Gathers a network's weights into one [seeds, weights] tensor.

An optimiser step, a gradient norm or a target sync is then one operation, however many layers
and seeds there are.
"""

from torch import Tensor, nn

from dqn.networks.layers import PerSeed

# Every layer starts on a cache line, so rounding cannot depend on a seed's place among the others.
ALIGNMENT = 16


class FlatWeights:
    def __init__(self, network: nn.Module, num_seeds: int) -> None:
        """Makes the network's parameters views of `values`. Move it to its device first."""
        seed_of: dict[Tensor, int] = {
            parameter: seed
            for module in network.modules()
            if isinstance(module, PerSeed)
            for seed, copy in enumerate(module.copies)
            for parameter in copy.parameters()
        }
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self._places: list[tuple[int | None, int]] = []
        ends = [0] * num_seeds
        for parameter in self.parameters:
            seed = seed_of.get(parameter)  # None where the parameter has the seed axis itself
            size = parameter.numel() // (num_seeds if seed is None else 1)
            self._places.append((seed, ends[seed or 0]))
            for owner in range(num_seeds) if seed is None else [seed]:
                ends[owner] += -(-size // ALIGNMENT) * ALIGNMENT
        self.values = self.parameters[0].new_zeros(num_seeds, ends[0])
        for parameter, view in zip(self.parameters, self.views(self.values), strict=True):
            parameter.data = view.copy_(parameter.detach())

    def views(self, flat: Tensor) -> list[Tensor]:
        """The part of `flat`, a tensor shaped like `values`, that belongs to each parameter."""
        width = flat.shape[1]
        return [
            flat.as_strided(p.shape, (width, *p.stride()[1:]), start)
            if seed is None
            else flat.as_strided(p.shape, p.stride(), seed * width + start)
            for p, (seed, start) in zip(self.parameters, self._places, strict=True)
        ]
