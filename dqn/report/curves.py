"""Learning curves: each seed's points on one grid, and their interquartile mean."""

from typing import NamedTuple

import numpy as np

from dqn.report import intervals
from dqn.report.reading import CLOCK, GREEDY_RETURN, TRAINING_RETURN, Seed

POINTS = 32


class Curve(NamedTuple):
    x: np.ndarray
    y: intervals.Estimate


def usual_tag(seeds: list[Seed]) -> str:
    """The return in training, unless fewer seeds have it: offline runs only evaluate."""
    tags = (TRAINING_RETURN, GREEDY_RETURN)
    return max(tags, key=lambda tag: sum(tag in seed.scalars for seed in seeds))


def points(seed: Seed, tag: str) -> dict[str, np.ndarray]:
    """One seed's steps, seconds and values."""
    steps, values = _arrays(seed.scalars.get(tag, {}))
    clock = _arrays({0: 0.0} | seed.scalars.get(CLOCK, {}))
    seconds = np.interp(steps, *clock) if CLOCK in seed.scalars else steps * np.nan
    return {"steps": steps, "seconds": seconds, "value": values}


def curve(seeds: list[Seed], tag: str, axis: str, confidence: float) -> Curve | None:
    """Over "steps" or "seconds", to where the first seed finished. Diverged ones stay level."""
    lines, ends = [], []
    for seed in seeds:
        own = points(seed, tag)
        x, y = own[axis], own["value"]
        if len(x) and np.isfinite(x).all():
            lines.append((_binned(x), _binned(y)))
            if seed.status == "finished":
                ends.append(lines[-1][0][-1])
    if not lines:
        return None
    end = min(ends, default=max(x[-1] for x, _ in lines))
    start = min(end, np.median([x[0] for x, _ in lines]))
    grid = np.linspace(start, end, max(len(x) for x, _ in lines))
    values = np.stack([np.interp(grid, x, y) for x, y in lines], axis=-1)
    return Curve(grid, intervals.bootstrap(intervals.iqm, [values], confidence))


def _arrays(scalars: dict[int, float]) -> tuple[np.ndarray, np.ndarray]:
    steps, values = np.array(list(scalars), float), np.array(list(scalars.values()))
    kept = np.flatnonzero(np.isfinite(values))
    order = kept[steps[kept].argsort()]
    return steps[order], values[order]


def _binned(values: np.ndarray) -> np.ndarray:
    """Means of neighbours, so that no more than POINTS remain."""
    count = min(len(values), POINTS)
    edges = np.arange(count + 1) * len(values) // count
    return np.add.reduceat(values, edges[:-1]) / np.diff(edges)
