"""Learning curves: each seed's points on one grid, and their interquartile mean."""

from typing import NamedTuple

import numpy as np

from dqn.report import intervals
from dqn.report.labels import grouped
from dqn.report.reading import CLOCK, GREEDY_RETURN, TRAINING_RETURN, Seed

EPISODE_COUNT, EPISODE_LENGTH = "episode/count", "episode/length"
TAGS = (TRAINING_RETURN, GREEDY_RETURN, CLOCK, EPISODE_COUNT, EPISODE_LENGTH)
POINTS = 32


class Curve(NamedTuple):
    x: np.ndarray
    y: intervals.Estimate


def usual_tag(seeds: list[Seed]) -> str:
    """The return in training, unless some runs are offline and so only evaluate."""
    is_offline = any(s.config.get("dataset") and GREEDY_RETURN in s.scalars for s in seeds)
    has_episodes = any(TRAINING_RETURN in seed.scalars for seed in seeds)
    return TRAINING_RETURN if has_episodes and not is_offline else GREEDY_RETURN


def fill_gaps(seeds: list[Seed], tag: str, sign: int) -> None:
    """A policy that never ends has no exact value to log. It gets the worst that its task saw."""
    if tag not in ("exact/regret", "exact/policy_value"):
        return
    for own in grouped(seeds, lambda seed: seed.env).values():
        if logged := [x for seed in own for x in seed.scalars.get(tag, {}).values()]:
            worst = min(logged, key=lambda value: sign * value)
            for seed in (seed for seed in own if "regret" in seed.result):
                everywhere = dict.fromkeys(seed.scalars.get(CLOCK, ()), worst)
                seed.scalars[tag] = everywhere | seed.scalars.get(tag, {})


def points(seed: Seed, tag: str) -> dict[str, np.ndarray]:
    """One seed's steps, seconds, episodes and values."""
    steps, values = _arrays(seed.scalars.get(tag, {}))

    def at_steps(known_steps: np.ndarray, totals: np.ndarray) -> np.ndarray:
        if not len(totals):
            return steps * np.nan
        return np.interp(steps, np.append(0, known_steps), np.append(0, totals))

    seconds, episodes = at_steps(*_arrays(seed.scalars.get(CLOCK, {}))), at_steps(*_episodes(seed))
    return {"steps": steps, "seconds": seconds, "episodes": episodes, "value": values}


def curve(seeds: list[Seed], tag: str, axis: str, confidence: float) -> Curve | None:
    """Over "steps", "seconds" or "episodes", to where the first seed used up its budget.

    A seed that stopped early stays level. One that was given up falls to the worst return here.
    """
    lines, ends, given_up = [], [], []
    for seed in seeds:
        own = points(seed, tag)
        x, y = own[axis], own["value"]
        is_given_up = seed.status in ("diverged", "failed")
        if len(x) and np.isfinite(x).all():
            lines.append((_binned(x), _binned(y)))
            given_up.append(is_given_up)
            if not (is_given_up or seed.may_stop_early):
                ends.append(lines[-1][0][-1])
    if not lines:
        return None
    end = min(ends, default=max(x[-1] for x, _ in lines))
    start = min(end, np.median([x[0] for x, _ in lines]))
    grid = np.linspace(start, end, max(len(x) for x, _ in lines))
    worst = min(y.min() for _, y in lines) if tag.endswith("/return") else None
    columns = [
        np.interp(grid, x, y, right=worst if falls else None)
        for (x, y), falls in zip(lines, given_up, strict=True)
    ]
    if worst is not None:  # Some were given up before their first point.
        unseen = sum(seed.status in ("diverged", "failed") for seed in seeds) - sum(given_up)
        columns += [np.full(len(grid), worst)] * unseen
    return Curve(grid, intervals.bootstrap(intervals.iqm, [np.stack(columns, -1)], confidence))


def _episodes(seed: Seed) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and the episodes ended by then. For older runs it follows from their lengths."""
    if EPISODE_COUNT in seed.scalars:
        return _arrays(seed.scalars[EPISODE_COUNT])
    steps, lengths = _arrays(seed.scalars.get(EPISODE_LENGTH, {}))
    counts = (np.diff(steps, prepend=0) / lengths).cumsum()
    if len(counts) and seed.status == "finished" and seed.result.get("episodes"):
        counts *= seed.result["episodes"] / counts[-1]
    return steps, counts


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
