"""Target rules: which next action the Bellman target follows, and with what reward."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor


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


def pick(values: Tensor, action: Tensor) -> Tensor:
    """values[action], from [actions] or [actions, atoms]."""
    if values.dim() == action.dim() + 1:
        return values.gather(-1, action[..., None]).squeeze(-1)
    index = action[..., None, None].expand(*action.shape, 1, values.shape[-1])
    return values.gather(-2, index).squeeze(-2)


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
        weights = next_policy if values.dim() == next_policy.dim() else next_policy.unsqueeze(-1)
        return (weights * values).sum(action.dim())

    return Backup(reward + bonus + discount * temperature * entropy, expectation)


TARGET_RULES: dict[str, Callable[..., Backup]] = {
    "max": max_rule,
    "double": double_rule,
    "munchausen": munchausen_rule,
}
