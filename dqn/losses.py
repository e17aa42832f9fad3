"""The loss is a sum of terms, each from (nets, batch) to a loss and a dict of metrics.

The terms come first, and then their equations, one a function. Shapes leave out the leading
[seeds, batch]. A term of your own is called for one seed at a time. These have `seed_axis`, so all
seeds come at once, but they work either way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dqn.batch import Batch, Nets
from dqn.targets import Backup, Estimates, TargetRule, double_rule, pick
from dqn.tensors.snapshots import restore, snapshot

ErrorLoss = Callable[[Tensor], Tensor]  # from target minus prediction to a loss for each element
Metrics = dict[str, Tensor]


@dataclass
class TemporalDifference:
    """How far Q(s, a) is from the Bellman target."""

    target_rule: TargetRule = double_rule
    error_loss: ErrorLoss | None = None  # by default the head's own
    seed_axis = True

    def __call__(self, nets: Nets, batch: Batch) -> tuple[Tensor, Metrics]:
        head = nets.head
        with torch.no_grad():
            following, discount, (reward, follow) = self.backup(nets, batch)
            target = head.target(follow(head.bootstrap(following.outputs)), reward, discount)
            q_taken = pick(batch.estimate.q, batch.action)
            td_error = torch.addcmul(reward, discount, follow(following.q)) - q_taken

        outputs = pick(batch.estimate.outputs, batch.action)
        loss = head.loss(outputs, target, self.error_loss or head.default_error_loss, batch.rng)
        return loss, {
            "td_error": td_error.abs() * nets.reward_scale,
            "priority": head.priority(loss.detach(), td_error),
        }

    def backup(self, nets: Nets, batch: Batch) -> tuple[Any, Tensor, Backup]:
        """The estimate at the next state, its discount, and what the target rule makes of it."""
        if batch.returns is not None:  # They are whole, so any estimate will do.
            backup = Backup(batch.returns, partial(pick, action=batch.action))
            return batch.estimate, torch.zeros_like(batch.discount), backup
        following = nets.target(batch.next_observation)
        estimates = Estimates(
            target_next=masked(following.q, batch.next_mask),
            online_next=lambda: masked(nets.online(batch.next_observation).q, batch.next_mask),
            target_now=lambda: masked(nets.target(batch.observation).q, batch.mask),
        )
        backup = self.target_rule(estimates, batch.action, batch.reward, batch.discount)
        return following, batch.discount, backup

    def state_dict(self) -> list[Any]:
        """A user's rule or loss may be an object that counts."""
        return [snapshot(part) for part in (self.target_rule, self.error_loss)]

    def load_state_dict(self, states: list[Any]) -> None:
        for part, state in zip((self.target_rule, self.error_loss), states, strict=True):
            restore(part, state)


class Conservative:
    """Keeps the policy near the actions that fixed data shows (Kumar et al. 2020)."""

    seed_axis = True

    def __call__(self, nets: Nets, batch: Batch) -> tuple[Tensor, Metrics]:
        return conservative_penalty(masked(batch.estimate.q, batch.mask), batch.action), {}


def squared(error: Tensor) -> Tensor:
    return error * error


def huber(error: Tensor) -> Tensor:
    """error^2 / 2 within [-1, 1] and linear outside: the clipped TD error of Mnih et al. 2015."""
    return F.huber_loss(error, torch.zeros_like(error), reduction="none")


LOSSES = {"squared": squared, "huber": huber}


def squashed(x: Tensor, eps: float = 1e-3) -> Tensor:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + eps x (Pohlen et al. 2018)."""
    return x / ((x.abs() + 1).sqrt() + 1) + eps * x


def unsquashed(y: Tensor, eps: float = 1e-3) -> Tensor:
    """The inverse of h, in a form that takes no difference of nearly equal numbers."""
    slope = 1 + 2 * eps
    root = 2 * y / (slope + (slope**2 + 4 * eps * y.abs()).sqrt())  # sign(x) (sqrt(|x| + 1) - 1)
    return root * (root.abs() + 2)


def project(values: Tensor, probabilities: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Moves mass at `values` [atoms] to the two nearest of the atoms spread from `low` to `high`.

    Bellemare et al. 2017, equation 7. Mass past an edge goes to that edge.
    """
    last = values.shape[-1] - 1
    position = ((values - low) / (high - low) * last).nan_to_num().clamp(0, last)
    below = position.floor().clamp(max=last - 1)
    upper_mass = probabilities * (position - below)
    index = below.long()
    projected = torch.zeros_like(probabilities).scatter_add(-1, index, probabilities - upper_mass)
    return projected.scatter_add(-1, index + 1, upper_mass)


def kl_divergence(logits: Tensor, target: Tensor) -> Tensor:
    """KL(target || softmax(logits)). The cross-entropy's gradient, but 0 at a perfect fit."""
    return (target * (target.clamp(min=1e-30).log() - logits.log_softmax(-1))).sum(-1)


def quantile_weights(error: Tensor, fractions: Tensor) -> Tensor:
    """|tau - 1{error < 0}|, which makes the tau-quantile the minimum (Dabney et al. 2018)."""
    return error.detach().sign() * (fractions - 0.5) + 0.5  # several times quicker than `where`


def conservative_penalty(q: Tensor, action: Tensor) -> Tensor:
    """Pushes down the actions that the data does not take (Kumar et al. 2020, equation 4)."""
    return q.logsumexp(-1) - pick(q, action)


def masked(q: Tensor, mask: Tensor | None) -> Tensor:
    """A large finite penalty, not -inf, so that a zero discount or probability still cancels it."""
    return q if mask is None else q.masked_fill(~mask, -1e30)
