"""The gradient step, for every agent. Its shapes are static, and it never waits for the host."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dqn.capture.recording import unless_recording
from dqn.common import names
from dqn.config import Config
from dqn.losses import LOSSES, conservative_penalty, masked, pick
from dqn.networks.encoder import Inputs
from dqn.networks.flat import FlatWeights
from dqn.networks.kernels import has_bfloat16
from dqn.networks.q_function import QFunction
from dqn.networks.q_network import QNetwork
from dqn.optimizer import Optimizer
from dqn.replay.buffer import Batch
from dqn.state import Stateful
from dqn.streams import Streams
from dqn.target_sync import TargetNetwork
from dqn.targets import Estimates, make_target_rule


class Update(NamedTuple):
    """What an update saw, in the network's units."""

    loss: Tensor  # [seeds, batch]
    chosen: Tensor  # the outputs for the actions taken
    target: Tensor
    gradient_norm: Tensor


class Learner(Stateful):
    STATE = ("q", "target", "optimizer", "noise", "updates")

    def __init__(self, q: QFunction, config: Config) -> None:
        self.q, self.online, self.head = q, q.network, q.network.head
        weights = FlatWeights(self.online, config.num_seeds)
        self.target = TargetNetwork(self.online, weights, config.target_sync)
        self.optimizer = Optimizer(weights, config.optimizer)
        self.target_rule = make_target_rule(config)
        self.penalty = names.resolve(
            "loss", config.loss, {"auto": self.head.default_loss, **LOSSES}
        )
        self.cql_weight = config.cql_weight
        self.bfloat16 = config.mixed_precision and has_bfloat16(weights.values.device)
        self.noise = Streams(config.seeds, "noise")
        self.updates = 0

    def before_update(self) -> None:
        self.online.set_noise(self.noise)
        self.target.network.set_noise(self.noise)

    def update(self, batch: Batch, rates: Tensor) -> Update:
        """Tensor operations only: this is captured, so its Python seldom runs (`dqn.capture`)."""
        with torch.no_grad():
            state = self.q.encoder.forward(batch.observation, self.bfloat16)
            target = self._bellman_target(batch, state)

        outputs = self.online.forward_for_learning(state)
        chosen = pick(outputs, batch.action)
        loss = total = self.head.loss(chosen, target, self.penalty)
        if self.cql_weight:
            q = masked(self.head.q_values(outputs), state.mask)
            total = total + self.cql_weight * conservative_penalty(q, batch.action)
        if batch.weight is not None:
            total = total * batch.weight
        # Summing over seeds gives each its own gradient, since they share no weights.
        gradient_norm = self.optimizer.step(total.sum() / total.shape[1], rates)
        return Update(loss.detach(), chosen.detach(), target, gradient_norm)

    def after_update(self) -> None:
        self._updates += 1
        self.target.after_update(self._updates)

    def td_error(self, update: Update) -> Tensor:
        return self.head.q_values(update.target) - self.head.q_values(update.chosen)

    def _bellman_target(self, batch: Batch, state: Inputs) -> Tensor:
        def q_values(network: QNetwork, inputs: Inputs) -> Tensor:
            return masked(network.q_values(inputs), inputs.mask)

        next_state = self.q.encoder.forward(batch.next_observation, self.bfloat16)
        next_outputs = self.target.network.forward(next_state)
        estimates = Estimates(
            target_next=masked(self.head.q_values(next_outputs), next_state.mask),
            online_next=lambda: q_values(self.online, next_state),
            target_now=lambda: q_values(self.target.network, state),
        )
        reward = batch.reward / self.q.unit.size
        backup = self.target_rule(estimates, batch.action, reward, batch.discount)
        return self.head.target(next_outputs, backup.follow, backup.reward, batch.discount)

    # An edit that makes `update` count or remember in Python must run uncaptured, not go stale.

    @property
    def updates(self) -> int:
        unless_recording("the update reads Learner.updates")
        return self._updates

    @updates.setter
    def updates(self, count: int) -> None:
        self._updates = count

    def __setattr__(self, name: str, value: Any) -> None:
        unless_recording(f"the update sets Learner.{name}")
        super().__setattr__(name, value)
