"""Optimisers on flat weights, with each seed's gradient clipped by its own norm.

Ours are tensor operations on one tensor, so they are captured with the rest of the update. One of
`torch.optim` counts in Python and steps each layer of each seed, which costs 50 to 150
microseconds more for each seed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.state import Stateful
from dqn.tensors.flat import FlatWeights, part_for


class Optimizer(Stateful):
    STATE: tuple[str, ...] = ("mean", "mean_square", "count")

    def __init__(self, weights: FlatWeights, max_grad_norm: float | None = 10.0) -> None:
        self.weights, self.max_grad_norm = weights, max_grad_norm
        self.lr_factor = 1.0  # for an extra network that learns at another rate
        self.gradient = weights.gradient
        self.mean = torch.zeros_like(weights.values)
        self.mean_square = torch.zeros_like(weights.values)
        self.count = weights.values.new_zeros(())
        self._lassos: list[tuple[slice, float]] = []

    def lasso(self, parameter: Tensor, rate: float) -> None:
        """Each step also takes its weights `rate` x lr nearer to 0, where useless ones stay."""
        start = int(parameter.storage_offset())
        self._lassos.append((slice(start, start + parameter[0].numel()), rate))

    def step(self, lr: Tensor) -> Tensor:
        """Descend along `gradient`, with one rate or one for each seed. Returns its norms."""
        norm = torch.linalg.vector_norm(self.gradient, dim=1, keepdim=True)
        if self.max_grad_norm is not None:
            self.gradient.div_((norm / self.max_grad_norm).clamp_(min=1.0))
        self.count.add_(1)
        lr = lr if self.lr_factor == 1 else lr * self.lr_factor
        tensors = (self.weights.values, self.gradient, self.mean, self.mean_square)
        with self.weights.sparing_the_frozen():
            if len(lr) == 1:
                self.descend(lr[0], *tensors)
            else:
                for seed in range(len(lr)):
                    self.descend(lr[seed], *(tensor[seed] for tensor in tensors))
            for columns, rate in self._lassos:
                weights, pull = self.weights.values[:, columns], lr[:, None] * rate
                weights.sub_(weights.minimum(pull).maximum(-pull))
        return norm

    def descend(self, lr: Tensor, weights: Tensor, gradient: Tensor, *moments: Tensor) -> None:
        raise NotImplementedError

    def after_step(self, lr: np.ndarray) -> None:
        """For work that needs Python."""

    def reset(self, parameter: Tensor, where: Tensor | None = None) -> None:
        """Forget the past gradients of `parameter`, or of its elements `where`."""
        for moment in self._moments_of(parameter):
            moment.zero_() if where is None else moment.masked_fill_(where, 0)

    def _moments_of(self, parameter: Tensor) -> list[Tensor]:
        return [part_for(parameter, self.mean), part_for(parameter, self.mean_square)]


class Adam(Optimizer):
    """Kingma and Ba 2015, through the kernel behind `torch.optim.Adam(fused=True)`."""

    def __init__(
        self,
        weights: FlatWeights,
        max_grad_norm: float | None = 10.0,
        eps: float = 1e-8,
        betas: Sequence[float] = (0.9, 0.999),
        weight_decay: float = 0.0,
    ) -> None:
        """The decay is decoupled from the gradient, as in AdamW (Loshchilov and Hutter 2019)."""
        super().__init__(weights, max_grad_norm)
        self.eps, (self.beta1, self.beta2), self.weight_decay = eps, betas, weight_decay

    def descend(self, lr: Tensor, weights: Tensor, gradient: Tensor, *moments: Tensor) -> None:
        if self.weight_decay:
            weights.mul_(1 - lr * self.weight_decay)
        torch._fused_adam_(
            *([weights], [gradient], [moments[0]], [moments[1]], [], [self.count]),
            lr=lr,
            beta1=self.beta1,
            beta2=self.beta2,
            eps=self.eps,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


class RAdam(Adam):
    """Adam whose first steps wait for a sound estimate of the variance (Liu et al. 2020)."""

    def descend(self, lr: Tensor, weights: Tensor, gradient: Tensor, *moments: Tensor) -> None:
        mean, mean_square = moments
        if self.weight_decay:
            weights.mul_(1 - lr * self.weight_decay)
        mean.lerp_(gradient, 1 - self.beta1)
        mean_square.lerp_(gradient * gradient, 1 - self.beta2)
        t = self.count.double()
        decay = self.beta2**t
        longest = 2 / (1 - self.beta2) - 1
        length = longest - 2 * t * decay / (1 - decay)  # of the moving average
        rectifier = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        adaptive = (rectifier * (1 - decay)).sqrt().float() / (mean_square.sqrt() + self.eps)
        step = (lr / (1 - self.beta1**t)).float()
        weights.sub_(step * mean * torch.where(length > 5, adaptive, 1.0))


class RMSProp(Optimizer):
    """Centred, with epsilon inside the root (Graves 2013), as the DQN papers train."""

    def __init__(
        self,
        weights: FlatWeights,
        max_grad_norm: float | None = 10.0,
        eps: float = 1e-8,
        decay: float = 0.95,
        eps_inside_root: bool = True,  # PyTorch's has it outside, and MinAtar's paper uses that.
    ) -> None:
        super().__init__(weights, max_grad_norm)
        self.eps, self.decay, self.eps_inside_root = eps, decay, eps_inside_root

    def descend(self, lr: Tensor, weights: Tensor, gradient: Tensor, *moments: Tensor) -> None:
        mean, mean_square = moments
        mean.lerp_(gradient, 1 - self.decay)
        mean_square.lerp_(gradient * gradient, 1 - self.decay)
        variance = (mean_square - mean * mean).clamp(min=0)
        if self.eps_inside_root:
            weights.sub_(lr * gradient / (variance + self.eps).sqrt())
        else:
            weights.sub_(lr * gradient / (variance.sqrt() + self.eps))


class TorchOptimizer(Optimizer):
    """Any optimiser of `torch.optim`'s kind. Each seed has one, over weights in their shapes."""

    def __init__(
        self,
        weights: FlatWeights,
        max_grad_norm: float | None,
        make: Callable[[list[Tensor]], torch.optim.Optimizer],
    ) -> None:
        super().__init__(weights, max_grad_norm)
        self.optimizers = []
        for seed in range(len(weights.values)):
            parameters = weights.of_seed(seed)
            for parameter in parameters:
                parameter.grad = part_for(parameter, self.gradient)
            self.optimizers.append(make(parameters))

    def descend(self, lr: Tensor, weights: Tensor, gradient: Tensor, *moments: Tensor) -> None:
        pass

    def after_step(self, lr: np.ndarray) -> None:
        with self.weights.sparing_the_frozen():
            for seed, optimizer in enumerate(self.optimizers):
                for group in optimizer.param_groups:
                    group["lr"] = float(lr[seed % len(lr)]) * self.lr_factor
                optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizers": [optimizer.state_dict() for optimizer in self.optimizers]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)

    def _moments_of(self, parameter: Tensor) -> list[Tensor]:
        return [
            value
            for optimizer in self.optimizers
            for own, state in optimizer.state.items()
            if own.data_ptr() == parameter.data_ptr()
            for value in state.values()
            if isinstance(value, Tensor) and value.shape == parameter.shape
        ]
