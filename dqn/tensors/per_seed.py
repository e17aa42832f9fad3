"""Lets code that knows nothing of the seed axis serve a run of many seeds."""

import copy
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.common.errors import UserError, require
from dqn.tensors.rng import Rng, TensorRng


def of_seed(value: Any, index: int) -> Any:
    """One seed's share of a tensor, or of a dict, list or tuple of tensors."""
    if isinstance(value, Tensor):
        return value[index] if value.dim() else value
    if isinstance(value, TensorRng):
        return TensorRng(value.key[index], value.updates, value.part)
    if isinstance(value, dict):
        return {key: of_seed(item, index) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return _like(value, [of_seed(item, index) for item in value])
    return value


def stacked(shares: Sequence[Any]) -> Any:
    """The reverse of `of_seed`."""
    first = shares[0]
    if isinstance(first, Tensor):
        return torch.stack(list(shares)) if len(shares) > 1 else first[None]
    if isinstance(first, dict):
        if any(share.keys() != first.keys() for share in shares):
            raise UserError("a part must return the same keys, such as metrics, for every seed")
        return {key: stacked([share[key] for share in shares]) for key in first}
    if isinstance(first, list | tuple):
        return _like(first, [stacked(items) for items in zip(*shares, strict=True)])
    return first


def _like(model: list | tuple, items: list[Any]) -> Any:
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


class PerSeed(nn.Module):
    """One ordinary module for each seed."""

    def __init__(self, copies: Iterable[nn.Module], seeds: Sequence[int]) -> None:
        super().__init__()
        self.copies = nn.ModuleList(copies)
        self.generators = OwnGenerators(seeds)

    @classmethod
    def make(cls, key: str, make: Callable[[int], nn.Module], rng: Rng) -> "PerSeed":
        """Calls `make` with each seed's index, and with PyTorch's generator seeded for it."""
        seeds, copies = rng.new_seeds(), []
        for index, seed in enumerate(seeds):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                copies.append(made := make(index))
            require(isinstance(made, nn.Module), f"{key} must make an nn.Module, not {type(made)}")
            require(
                index == 0 or set(made.parameters()).isdisjoint(copies[0].parameters()),
                f"{key} gives the seeds the same weights: it must make a new module each time",
            )
        return cls(copies, seeds)

    def forward(self, *inputs: Any) -> Any:
        return self.each(*inputs)

    def each(self, *inputs: Any, method: str | None = None) -> Any:
        results = []
        for index, module in enumerate(self.copies):
            function = module if method is None else getattr(module, method)
            results.append(self.generators.call(index, function, *of_seed(inputs, index)))
        return stacked(results)


class OwnGenerators:
    """Dropout and `torch.randn` draw from the global generator, which the seeds must not share."""

    def __init__(self, seeds: Sequence[int], also_pythons: bool = False) -> None:
        """To do the same for `random` and `np.random` takes several times as long."""
        self.seeds, self.also_pythons = seeds, also_pythons
        self._calls = [0] * len(seeds)

    def begin(self, occasion: int) -> None:
        """The numbers that follow depend on `occasion` alone, and not on earlier draws."""
        self._calls = [occasion << 12] * len(self.seeds)

    def call(self, index: int, function: Callable[..., Any], *arguments: Any) -> Any:
        if torch.compiler.is_compiling():  # What draws from that generator is never captured.
            return function(*arguments)
        self._calls[index] += 1
        generators = [torch.default_generator, *torch.cuda.default_generators]
        states = [generator.get_state() for generator in generators]
        seed = hash((self.seeds[index], self._calls[index]))
        for generator in generators:
            generator.manual_seed(seed)
        if self.also_pythons:
            pythons, numpys = random.getstate(), np.random.get_state()
            random.seed(seed)
            np.random.seed(seed % 2**32)
        try:
            return function(*arguments)
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
            if self.also_pythons:
                random.setstate(pythons)
                np.random.set_state(numpys)


def view_of[M: nn.Module](module: M, index: int) -> M:
    """The module as one seed has it: no seed axis, and the same memory."""
    if isinstance(module, PerSeed):
        return module.copies[index]  # type: ignore[return-value]
    view = copy.copy(module)
    for name, value in vars(module).items():  # so that its hooks and members are its own
        if isinstance(value, dict | set):
            vars(view)[name] = copy.copy(value)
    for name, parameter in module.named_parameters(recurse=False):
        view._parameters[name] = nn.Parameter(parameter.detach()[index], parameter.requires_grad)
    for name, buffer in module.named_buffers(recurse=False):
        view._buffers[name] = buffer[index]
    for name, child in module.named_children():
        view._modules[name] = view_of(child, index)
    if hasattr(view, "batch_axis"):
        view.batch_axis = 0  # type: ignore[assignment]
    return view
