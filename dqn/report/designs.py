"""Tells a grid or a search from a handful of changes, by the values that their settings take."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

Values = dict[str, str]  # a run's settings, as they would be typed
GRID, SEARCH, CHANGES = "grid", "search", "changes"


@dataclass
class Family:
    """The settings of one agent, or of one search for it."""

    name: str
    design: str
    points: dict[str, Values]  # each setting's values of the keys that vary
    log_scale: dict[str, bool] = field(default_factory=dict)  # where a search has said so
    rerun: str | None = None  # a search's best setting, run again on fresh seeds

    @property
    def keys(self) -> list[str]:
        return list(next(iter(self.points.values()), ()))

    @property
    def centre(self) -> str | None:
        """The setting that the others depart from, one key at a time."""
        for setting, point in self.points.items() if len(self.keys) > 1 else ():
            changes = (sum(point[k] != own[k] for k in point) for own in self.points.values())
            if all(count <= 1 for count in changes):
                return setting
        return None

    def numbers(self, key: str) -> dict[str, float]:
        """Each setting's value of `key`, where that is a number."""
        values = {setting: number(point[key]) for setting, point in self.points.items()}
        return {setting: value for setting, value in values.items() if value is not None}


def number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def design_of(points: Collection[Values], fewest_trials: int = 8) -> str:
    distinct = list({tuple(point.values()) for point in points})
    columns = list(zip(*distinct, strict=True))
    if _is_grid(columns, len(distinct)):
        return GRID
    # An ablation changes one key at a time, and a search most of them at once.
    usual = [Counter(column).most_common(1)[0][0] for column in columns]
    changes = [sum(a != b for a, b in zip(row, usual, strict=True)) for row in distinct]
    return SEARCH if len(distinct) >= fewest_trials and np.median(changes) >= 2 else CHANGES


def _is_grid(columns: list[tuple[str, ...]], count: int) -> bool:
    """Nearly every combination is there, and they are more than a switch or two turned off."""
    # Keys that move as one are one axis, unless they never repeat, as a search's draws do not.
    axes = {
        tuple(map(column.index, column)) if len(set(column)) < count else index: set(column)
        for index, column in enumerate(columns)
    }
    is_full = count > 0.75 * math.prod(map(len, axes.values()))
    has_numbers = any(all(number(value) is not None for value in own) for own in axes.values())
    return is_full and count >= (3 if has_numbers else 5)


def suits_log_scale(values: Collection[float]) -> bool:
    """Whether the values span much, and lie more evenly on a logarithmic axis."""
    x = np.unique(list(values))
    if x[0] <= 0 or x[-1] < 8 * x[0]:
        return False
    even = np.linspace(0, 1, len(x))
    linear, log = (np.abs((y - y[0]) / np.ptp(y) - even).sum() for y in (x, np.log(x)))
    return bool(log <= linear)
