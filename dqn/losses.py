"""One equation a function. Shapes leave out the leading [seeds, batch]."""

import torch
from torch import Tensor
from torch.nn import functional as F


def squared(error: Tensor) -> Tensor:
    return error * error


def huber(error: Tensor) -> Tensor:
    """error^2 / 2 within [-1, 1] and linear outside: the clipped TD error of Mnih et al. 2015."""
    return F.huber_loss(error, torch.zeros_like(error), reduction="none")


LOSSES = {"squared": squared, "huber": huber}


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


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return -(target * logits.log_softmax(-1)).sum(-1)


def quantile_weights(error: Tensor, fractions: Tensor) -> Tensor:
    """|tau - 1{error < 0}|, which makes the tau-quantile the minimum (Dabney et al. 2018)."""
    return error.detach().sign() * (fractions - 0.5) + 0.5  # several times quicker than `where`


def conservative_penalty(q: Tensor, action: Tensor) -> Tensor:
    """Pushes down the actions that the data does not take (Kumar et al. 2020, equation 4)."""
    return q.logsumexp(-1) - pick(q, action)


def pick(values: Tensor, action: Tensor) -> Tensor:
    """values[action], from [actions] or [actions, atoms]."""
    if values.dim() == 3:
        return values.gather(2, action.unsqueeze(2)).squeeze(2)
    return values.gather(2, action[..., None, None].expand(-1, -1, 1, values.shape[3])).squeeze(2)


def masked(q: Tensor, mask: Tensor | None) -> Tensor:
    """A large finite penalty, not -inf, so that a zero discount or probability still cancels it."""
    return q if mask is None else q.masked_fill(~mask, -1e30)
