"""Target rules: which next action the Bellman target follows, and with what reward."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor

from dqn.common import names
from dqn.config import Config
from dqn.losses import pick


class Estimates(NamedTuple):
    """Masked Q-values, [seeds, batch, actions]. The calls cost a forward pass each."""

    target_next: Tensor
    online_next: Callable[[], Tensor]
    target_now: Callable[[], Tensor]


class Backup(NamedTuple):
    """The target is reward + discount * follow(the target network's output at the next state)."""

    reward: Tensor
    follow: Callable[[Tensor], Tensor]


TargetRule = Callable[[Estimates, Tensor, Tensor, Tensor], Backup]


def max_rule(q: Estimates, action: Tensor, reward: Tensor, discount: Tensor) -> Backup:
    """r + gamma max_a Q_target(s', a) (Mnih et al. 2015)."""
    return Backup(reward, partial(pick, action=q.target_next.argmax(-1)))


def double_rule(q: Estimates, action: Tensor, reward: Tensor, discount: Tensor) -> Backup:
    """r + gamma Q_target(s', argmax_a Q(s', a)) (van Hasselt et al. 2016)."""
    return Backup(reward, partial(pick, action=q.online_next().argmax(-1)))


def munchausen_rule(
    q: Estimates,
    action: Tensor,
    reward: Tensor,
    discount: Tensor,
    *,
    temperature: float,
    alpha: float,
    floor: float,
) -> Backup:
    """r + alpha [tau log pi(a|s)] + gamma E_pi[Q_target(s', .) - tau log pi(.|s')].

    pi is softmax(Q_target / tau), and the bracket is clipped at `floor` (Vieillard et al. 2020).
    """
    log_policy = (q.target_now() / temperature).log_softmax(-1)
    bonus = alpha * (temperature * pick(log_policy, action)).clamp(min=floor)
    next_log_policy = (q.target_next / temperature).log_softmax(-1)
    next_policy = next_log_policy.exp()
    entropy = -(next_policy * next_log_policy).sum(-1)

    def expectation(values: Tensor) -> Tensor:
        weights = next_policy if values.dim() == 3 else next_policy.unsqueeze(-1)
        return (weights * values).sum(2)

    return Backup(reward + bonus + discount * temperature * entropy, expectation)


def make_target_rule(config: Config) -> TargetRule:
    munchausen = partial(munchausen_rule, **vars(config.munchausen))
    rules = {"max": max_rule, "double": double_rule, "munchausen": munchausen}
    return names.resolve("target_rule", config.target_rule, rules)
