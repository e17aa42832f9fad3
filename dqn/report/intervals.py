"""The statistics of Agarwal et al. 2021, with intervals that hold for a handful of seeds.

A stratum is one environment's scores, with the seeds on the last axis. Every stratum weighs the
same, however many seeds it has.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special, stats

CONFIDENCE = 0.95
RESAMPLES, BAND_RESAMPLES = 2000, 500  # A band has many points, and is only looked at.
# A bootstrap interval lies within the scores, and the range of four misses their median one time
# in eight. Many environments pool their evidence, so each can do with fewer.
ENOUGH_SEEDS = 5
MANY_ENVS, ENOUGH_SEEDS_ON_MANY = 5, 3
_NUMBERS_AT_ONCE = 2_000_000

Strata = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """Numbers, or arrays of one shape. The ends are NaN where there can be no interval."""

    value: Any
    low: Any
    high: Any


def enough_seeds(strata: Strata) -> bool:
    least = ENOUGH_SEEDS if len(strata) < MANY_ENVS else ENOUGH_SEEDS_ON_MANY
    return all(stratum.shape[-1] >= least for stratum in strata)


def iqm(*strata: np.ndarray) -> Any:
    """The interquartile mean: the mean without the lowest and the highest quarter, rounded down."""
    scores = np.concatenate(strata, axis=-1)
    sizes, count = np.array([stratum.shape[-1] for stratum in strata]), scores.shape[-1]
    cut = count // 4
    if (sizes == sizes[0]).all():  # scipy.stats.trim_mean, several times faster on short rows
        return np.sort(scores)[..., cut : count - cut].mean(axis=-1)
    order = scores.argsort()
    weights = np.repeat(count / len(sizes) / sizes, sizes)[order]
    kept = np.diff(weights.cumsum(axis=-1).clip(cut, count - cut), prepend=cut)
    return (kept * np.take_along_axis(scores, order, -1)).sum(axis=-1) / (count - 2 * cut)


def mean(*strata: np.ndarray) -> Any:
    return np.mean([stratum.mean(axis=-1) for stratum in strata], axis=0)


def bootstrap(
    statistic: Callable[..., Any], strata: Strata, confidence: float = CONFIDENCE
) -> Estimate:
    """`statistic(*strata)`, with a percentile interval from resampling within each stratum."""
    value = statistic(*strata)
    if min(stratum.shape[-1] for stratum in strata) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    result = stats.bootstrap(
        strata,
        lambda *resampled, axis: statistic(*resampled),
        n_resamples=BAND_RESAMPLES if np.ndim(value) else RESAMPLES,
        batch=max(1, _NUMBERS_AT_ONCE // sum(stratum.size for stratum in strata)),
        axis=-1,
        confidence_level=_expanded(confidence, strata),
        method="percentile",
        rng=np.random.default_rng(0),  # The same runs always give the same report.
    )
    return Estimate(value, *result.confidence_interval)


def _expanded(confidence: float, strata: Strata) -> float:
    """The level to ask of the percentiles, so that they cover with the given confidence.

    Resampling n scores understates their variance by (n - 1) / n, and takes it as known. So we go
    as far into the tails as Student's t would, with Welch and Satterthwaite's degrees of freedom.
    """
    n = np.array([stratum.shape[-1] for stratum in strata])
    variances = np.array([stratum.var(axis=-1, ddof=1).mean() for stratum in strata]) / n
    shares = variances / variances.sum() if variances.any() else np.full(len(n), 1 / len(n))
    t = special.stdtrit(1 / (shares**2 / (n - 1)).sum(), (1 + confidence) / 2)
    reach = t / np.sqrt((shares * (n - 1) / n).sum())
    return min(2 * special.ndtr(reach) - 1, 1 - 1e-9)


def profile(strata: Strata, thresholds: np.ndarray, confidence: float = CONFIDENCE) -> Estimate:
    """The share of the seeds that score at least each threshold."""
    return bootstrap(mean, [stratum >= thresholds[:, None] for stratum in strata], confidence)


def improvement(ours: Strata, theirs: Strata, confidence: float = CONFIDENCE) -> Estimate:
    """The probability that a seed of ours beats one of theirs, a tie counting a half.

    When all of ours win, a bootstrap claims certainty, however few the seeds. The interval here
    holds each probability that the Mann-Whitney statistic would not reject, and stays wide.
    """
    pairs = list(zip(ours, theirs, strict=True))
    value = float(
        np.mean([((x[:, None] > y).mean() + (x[:, None] >= y).mean()) / 2 for x, y in pairs])
    )
    m, n = np.array([(len(x), len(y)) for x, y in pairs]).T
    lowest = partial(_lowest_probability, m=m, n=n, z=special.ndtri((1 + confidence) / 2))
    return Estimate(value, lowest(value), 1 - lowest(1 - value))


def _lowest_probability(seen: float, m: np.ndarray, n: np.ndarray, z: float) -> float:
    def excess(p: float) -> float:
        # The statistic's variance if the truth is p. At a half it is (m + n + 1) / (12 m n).
        overlap = ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
        variance = (p * (1 - p) * (1 + overlap) / (m * n)).mean() / len(m)
        return seen - p - z * np.sqrt(variance)

    return optimize.brentq(excess, 0, min(seen, 1 - 1e-12)) if seen else 0.0
