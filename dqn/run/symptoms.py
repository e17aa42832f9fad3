"""The usual ways in which a run fails, each told from its curves, with the key to try.

The bounds are wide, so that a healthy run hears nothing.
"""

import math
from typing import NamedTuple

import numpy as np

SURE = 4.0  # standard errors
MOSTLY_DORMANT = 0.8


class Record(NamedTuple):
    """Of one seed."""

    training: np.ndarray  # [points, 2]: the step, and the mean return since the point before
    curve: np.ndarray  # [points, 3]: the step, and the greedy returns' mean and standard error
    returns: np.ndarray  # of the final policy's episodes
    predicted: np.ndarray  # max Q at their first states
    followed: np.ndarray  # their discounted returns, with the value past a time limit
    dormant: float  # the share of the last hidden layer's units
    steps: int


def no_reward(record: Record) -> str | None:
    returns = np.concatenate([record.training[:, 1], record.returns])
    if len(record.training) < 3 or np.ptp(returns) > 0:
        return None
    return (
        f"no reward was ever seen to learn from: every episode returned {returns[0]:g}. "
        "Try agent=bootstrapped or exploration.rule=extended"
    )


def still_improving(record: Record) -> str | None:
    """The greedy policy must agree, since returns in training also rise as epsilon falls."""
    steps, returns = record.training.T
    fifth = np.ceil(5 * steps / record.steps)
    before, last = returns[fifth == 4], returns[fifth == 5]
    earlier = record.curve[record.curve[:, 0] <= 0.8 * record.steps, 1]
    if min(len(before), len(last)) < 3 or not len(earlier):
        return None
    gain, final = last.mean() - before.mean(), record.returns.mean()
    whole_gain = last.mean() - returns[: len(last)].mean()
    noise = math.hypot(_error(before), _error(last))
    is_clear = gain > max(0.15 * abs(whole_gain), SURE / 2 * noise)
    if not (is_clear and final > earlier.max() + 0.05 * abs(whole_gain)):
        return None
    return (
        f"it was still improving: the return in training rose from {before.mean():.4g} to "
        f"{last.mean():.4g} near the end. Try steps={3 * record.steps}"
    )


def collapsed(record: Record) -> str | None:
    if not len(record.curve):
        return None
    step, best, error = record.curve[record.curve[:, 1].argmax()]
    final = record.returns.mean()
    worst = min(record.curve[:, 1].min(), record.training[:, 1].min(initial=final))
    # A few episodes can all be lucky, and then show no spread of their own.
    noise = max(error, record.returns.std() / 2)
    if best - final <= max(0.4 * (best - worst), SURE * noise):
        return None
    return (
        f"it collapsed: the greedy return was {best:.4g} at step {step:,.0f}, and ended at "
        f"{final:.4g}. Try a lower lr.start, or keep_best=true"
    )


def overestimated(record: Record) -> str | None:
    predicted, followed = record.predicted.mean(), record.followed.mean()
    size = max(abs(predicted), abs(followed))
    noise = _error(record.predicted - record.followed)
    if predicted - followed <= max(0.6 * size, SURE * noise) or no_reward(record):
        return None
    return (
        f"Q is far above the real returns: it predicts {predicted:.4g}, and {followed:.4g} "
        "follows. Try a larger target_sync.period_updates or n_step, or target_rule=double"
    )


def dormant(record: Record) -> str | None:
    if not record.dormant >= MOSTLY_DORMANT:
        return None
    return (
        f"{record.dormant:.0%} of the last hidden layer's units are dormant. "
        "Try a lower lr.start, or network.layer_norm=true"
    )


SYMPTOMS = (no_reward, still_improving, collapsed, overestimated, dormant)


def _error(values: np.ndarray) -> float:
    return values.std() / math.sqrt(len(values))
