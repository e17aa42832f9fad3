"""How much each searched key matters, from a Gaussian process fitted to the trials."""

import numpy as np
from scipy import linalg, optimize, stats

from dqn.report.designs import Values, number

FEWEST_TRIALS, MOST_TRIALS = 8, 300  # The fit's cost is the cube of their number.
DRAWS = 1000


def importances(points: list[Values], merits: np.ndarray) -> dict[str, float]:
    """Sobol's total effects: the share of the variance in the trials' ranks that involves each key.

    What the keys do not explain, such as the seeds' luck, goes to none of them.
    """
    random = np.random.default_rng(0)
    kept = random.permutation(len(points))[:MOST_TRIALS]
    ranks = stats.rankdata(merits[kept])
    if np.ptp(ranks) == 0:
        return dict.fromkeys(points[0], 0.0)
    distances = np.stack([_distances([points[i][key] for i in kept]) for key in points[0]])
    rates, weights = _fit(distances, stats.zscore(ranks))

    # A new point takes each key's value from another trial.
    drawn, redrawn = (
        np.stack(
            [
                rate * own[random.integers(len(kept), size=DRAWS)]
                for rate, own in zip(rates, distances, strict=True)
            ]
        )
        for _ in range(2)
    )
    total = drawn.sum(axis=0)
    before = np.exp(-total) @ weights
    after = np.exp(drawn - redrawn - total) @ weights
    effects = np.minimum(((after - before) ** 2).mean(axis=-1) / 2, 1)  # Jansen's estimator
    return dict(zip(points[0], effects.tolist(), strict=True))


def _distances(values: list[str]) -> np.ndarray:
    """Squared, between each two trials. Numbers go by their rank, so that no scale is assumed."""
    numbers = [number(value) for value in values]
    if None in numbers:
        return 0.25 * (np.array(values)[:, None] != np.array(values))
    places = stats.rankdata(numbers) / len(values)
    return (places[:, None] - places) ** 2


def _fit(distances: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest rate at which correlation falls along each key, and each trial's weight."""
    identity = np.eye(len(y))

    def model(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        rates, noise = np.exp(logs[:-1]), np.exp(logs[-1])
        signal = np.exp(-np.tensordot(rates, distances, 1))
        factor = linalg.cho_factor(signal + noise * identity)
        return rates, signal, linalg.cho_solve(factor, identity), np.log(factor[0].diagonal()).sum()

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        rates, signal, inverse, half_log_determinant = model(logs)
        weights = inverse @ y
        slope = (inverse - np.outer(weights, weights)) / 2
        by_rate = -rates * np.tensordot(distances, slope * signal, 2)
        # A prior for slow rates: with fast ones, a few trials' noise would pass for an effect.
        value = y @ weights / 2 + half_log_determinant + 0.3 * rates.sum()
        return value, np.append(by_rate + 0.3 * rates, np.exp(logs[-1]) * slope.trace())

    bounds = [(-8, 5)] * len(distances) + [(-5, 1)]
    logs = optimize.minimize(
        loss, np.append(np.zeros(len(distances)), -1), jac=True, bounds=bounds
    ).x
    rates, _, inverse, _ = model(logs)
    return rates, inverse @ y
