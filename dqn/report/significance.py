"""Whether a difference is more than the luckiest of many comparisons would show."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from dqn.report.intervals import Strata


def rank_test(probability: float, ours: Strata, theirs: Strata) -> float:
    """The two-sided p-value of the Mann-Whitney statistic, averaged over environments."""
    m, n = np.array([(len(x), len(y)) for x, y in zip(ours, theirs, strict=True)]).T
    variance = ((m + n + 1) / (12 * m * n)).mean() / len(m)
    return float(2 * special.ndtr(-abs(probability - 0.5) / np.sqrt(variance)))


def gap_test(ours: Strata, theirs: Strata, least_variances: Sequence[float]) -> float:
    """Twice the one-sided p-value of Welch's test that our mean is the higher.

    Ranks have a limit: five seeds cannot give less than 1 in 126, however wide the gap. But five
    seeds can all hit a ceiling by luck, so each variance is at least its environment's usual one.
    """
    gap = sum(x.mean() - y.mean() for x, y in zip(ours, theirs, strict=True))
    both = [*ours, *theirs]
    n = np.array([len(each) for each in both])
    variances = np.maximum([each.var(ddof=1) for each in both], [*least_variances] * 2) / n
    if not variances.any():
        return float(gap <= 0)
    freedom = variances.sum() ** 2 / (variances**2 / (n - 1)).sum()
    return float(2 * special.stdtr(freedom, -gap / np.sqrt(variances.sum())))
