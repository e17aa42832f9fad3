"""Adam and RMSProp on flat weights, with each seed's gradient clipped by its own norm.

Making any `torch.optim` optimiser imports the compiler stack, which takes longer than learning
CartPole does.
"""

import torch
from torch import Tensor

from dqn.config import OptimizerConfig
from dqn.networks.flat import FlatWeights
from dqn.state import Stateful


class Optimizer(Stateful):
    STATE = ("mean", "mean_square", "count")

    def __init__(self, weights: FlatWeights, config: OptimizerConfig) -> None:
        self.weights, self.config = weights, config
        self.gradient = torch.zeros_like(weights.values)
        self._gradient_views = weights.views(self.gradient)
        self.mean = torch.zeros_like(weights.values)
        self.mean_square = torch.zeros_like(weights.values)
        self.count = weights.values.new_zeros(())
        self._rule = self._adam if config.name == "adam" else self._rmsprop

    def step(self, loss: Tensor, rates: Tensor) -> Tensor:
        """Descend on `loss` with one rate, or one for each seed. Returns each gradient's norm."""
        gradients = torch.autograd.grad(loss, self.weights.parameters, materialize_grads=True)
        torch._foreach_copy_(self._gradient_views, gradients)
        norm = torch.linalg.vector_norm(self.gradient, dim=1, keepdim=True)
        if self.config.max_grad_norm is not None:
            self.gradient.div_((norm / self.config.max_grad_norm).clamp_(min=1.0))
        self.count.add_(1)
        tensors = (self.weights.values, self.gradient, self.mean, self.mean_square)
        if len(rates) == 1:
            self._rule(rates[0], *tensors)
        else:
            for rate, *rows in zip(rates, *tensors, strict=True):
                self._rule(rate, *rows)
        return norm

    def _adam(self, rate: Tensor, *tensors: Tensor) -> None:
        """Kingma and Ba 2015, through the kernel behind `torch.optim.Adam(fused=True)`."""
        weights, gradient, mean, mean_square = ([tensor] for tensor in tensors)
        torch._fused_adam_(
            *(weights, gradient, mean, mean_square, [], [self.count]),
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            eps=self.config.eps,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )

    def _rmsprop(self, rate: Tensor, *tensors: Tensor) -> None:
        """Centred, with a decay of 0.95, as the DQN and MinAtar papers train."""
        weights, gradient, mean, mean_square = tensors
        mean.lerp_(gradient, 0.05)
        mean_square.mul_(0.95).addcmul_(gradient, gradient, value=0.05)
        deviation = mean_square.addcmul(mean, mean, value=-1).clamp_(min=0).sqrt_()
        weights.sub_(rate * gradient / deviation.add_(self.config.eps))
