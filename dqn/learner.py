"""The gradient step, for every agent."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.batch import Batch
from dqn.losses import Metrics, TemporalDifference
from dqn.networks.adapting import Scaling
from dqn.networks.networks import Networks
from dqn.networks.update_parts import LossTerm, Transform
from dqn.optimizers import Adam, Optimizer
from dqn.replay.samplers import Sampler
from dqn.state import Stateful
from dqn.target_sync import Periodic
from dqn.targets import pick
from dqn.tensors.flat import FlatWeights, backward
from dqn.tensors.operators import mixed_precision
from dqn.tensors.rng import Rng, TensorRng
from dqn.tensors.transfer import OnDevice, Runner

MakeOptimizer = Callable[[FlatWeights], Optimizer]


class Learner(Stateful):
    STATE = (
        *("networks", "sampler", "optimizer", "extra_optimizers", "terms", "transforms"),
        *("scaling", "noise", "updates", "_learn"),
    )

    def __init__(
        self,
        networks: Networks,
        sampler: Sampler,
        *,
        terms: Mapping[str, Any] | None = None,
        term_weights: Mapping[str, float] | None = None,
        transforms: Sequence[Any] = (),
        optimizer: MakeOptimizer = Adam,
        extra_optimizers: Mapping[str, MakeOptimizer] | None = None,
        target_sync: Callable[[Networks, int], None] | None = None,
        scale_rewards: bool = True,
        bfloat16: bool = False,
        runner: Runner = OnDevice,
    ) -> None:
        """An extra network that has no optimiser of its own gets one made by `optimizer`."""
        self.networks, self.sampler, self.bfloat16 = networks, sampler, bfloat16
        self.terms = {
            name: LossTerm(name, term, networks, (term_weights or {}).get(name, 1.0))
            for name, term in (terms or {"td": TemporalDifference()}).items()
        }
        self.transforms = [Transform(str(at), x, networks) for at, x in enumerate(transforms)]
        self.optimizer = optimizer(networks.weights)
        self.extra_optimizers = {
            name: (extra_optimizers or {}).get(name, optimizer)(weights)
            for name, weights in networks.extra_weights().items()
        }
        self.scaling = Scaling(networks, sampler, scale_rewards)
        self.target_sync = target_sync or Periodic()
        self.updates, self.noise = 0, Rng(networks.seeds, "noise")
        self._keys = Rng(networks.seeds, "update").tensor_keys(networks.q.device)
        self._learn = runner(lambda *tensors: self.learn(*tensors), networks.q.device, "the update")
        sampler.serve(self)

    @property
    def optimizers(self) -> list[Optimizer]:
        return [self.optimizer, *self.extra_optimizers.values()]

    def update(self, lr: Sequence[float], progress: float = 0.0) -> Metrics:
        """`lr` holds one rate, or one for each seed. `progress` runs from 0 to 1 over the run."""
        if any(lr):  # Weights that no longer move could not follow a change of scale.
            self.scaling.before_update(self.updates)
        self.before_update()
        rates = np.array(lr, np.float32)
        metrics = self._learn(rates, self.clock(progress), *self.sampler.draw(progress))
        for optimizer in self.optimizers:
            optimizer.after_step(rates)
        self.sampler.after_update(metrics)
        self.updates += 1
        self.target_sync(self.networks, self.updates)
        return metrics

    def before_update(self) -> None:
        self.networks.prepare_update(self.noise, self.updates)

    def learn(self, lr: Tensor, clock: Tensor, *drawn: Tensor) -> Metrics:
        batch = self.with_clock(self.sampler.batch(*drawn), clock)
        metrics = self.gradient_step(batch, lr)
        self.sampler.reprioritize(batch.index, metrics["priority"])
        return metrics

    def gradient_step(self, batch: Batch, lr: Tensor) -> Metrics:
        """From a batch as the replay gives it. Every tensor has the seeds as its first axis."""
        batch = self.sampler.for_the_loss(self.transformed(batch))
        with mixed_precision(lr.device, self.bfloat16):
            loss, metrics = self.loss(self.networks.nets.scaled(batch))
        # Summing over seeds gives each its own gradient, since they share no weights.
        backward(loss.sum() / loss.shape[1], [each.weights for each in self.optimizers])
        for optimizer in self.extra_optimizers.values():
            optimizer.step(lr)
        return {**metrics, "grad_norm": self.optimizer.step(lr)}

    def clock(self, progress: float) -> np.ndarray:
        return np.array([self.updates, progress], np.float64)

    def with_clock(self, batch: Batch, clock: Tensor) -> Batch:
        updates, progress = clock.float().unbind()
        rng = TensorRng(self._keys, clock[0])
        return batch._replace(rng=rng, updates=updates, progress=progress)

    def transformed(self, batch: Batch) -> Batch:
        with torch.no_grad():
            for transform in self.transforms:
                batch = transform(batch)
        return batch

    def loss(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """[seeds, batch]: the sum of the terms, with importance weights."""
        batch = batch._replace(estimate=self.networks.estimate_for_learning(batch.observation))
        losses, metrics = {}, {}
        for name, term in self.terms.items():
            losses[f"loss_{name}"], own_metrics = term(batch)
            metrics.update(own_metrics)
        first, *others = losses.values()
        loss = sum(others, first)
        q_taken = pick(batch.estimate.q, batch.action) * self.networks.q.reward_scale
        metrics = {
            "priority": loss.abs(),
            "q_mean": q_taken,
            **metrics,
            **(losses if others else {}),
            "loss": loss,
        }
        metrics = {name: value.detach() for name, value in metrics.items()}
        return (loss if batch.weight is None else loss * batch.weight), metrics
