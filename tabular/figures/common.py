"""What the figures share: many seeds of one learner, and one look."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tabular.online.learner import Learner

Curves = dict[str, np.ndarray]  # by their labels


def watch(
    env: Any, seeds: int, episodes: Iterable[int], read: Callable[[Learner], Any], **settings: Any
) -> np.ndarray:
    """What `read` finds in each seed's learner (axis 0) after so many `episodes` (axis 1)."""
    readings = []
    for seed in range(seeds):
        learner = Learner(env, seed=seed, **settings)
        env = learner.problem  # so that the model is worked out only once
        readings.append([read(learner.run(episodes=n - learner.episodes)) for n in episodes])
    return np.array(readings)


def log_spaced(last: int, points: int) -> np.ndarray:
    return np.unique(np.geomspace(1, last, points).round().astype(int))


def panels(count: int, width: float = 4.2) -> tuple[Figure, Any]:
    figure = Figure((count * width, 3.4), layout="constrained")
    axes = figure.subplots(1, count)
    for one in np.ravel(axes):
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot(axes: Any, x: Any, curves: Curves, legend: bool = True, /, **settings: Any) -> None:
    for label, y in curves.items():
        axes.plot(x, y, label=label)
    axes.set(**settings)
    if legend:
        axes.legend(frameon=False)


def mark_level(axes: Any, y: float, label: str | None = None) -> None:
    axes.axhline(y, color="0.4", linestyle=":", linewidth=1, label=label, zorder=0)
