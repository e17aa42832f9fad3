"""What goes wrong once values are no longer a table."""

import numpy as np
from matplotlib.figure import Figure

import tabular
from tabular.figures.common import Curves, panels, plot

SWEEPS = 20_000
DASHED, SOLID = 0, 1


def measure_baird() -> Curves:
    """Baird's counterexample: the largest error of V, sweep by sweep. Every true value is 0."""
    chances = np.zeros((7, 2, 7))
    chances[:, DASHED, :6] = 1 / 6
    chances[:, SOLID, 6] = 1
    mdp = tabular.MDP.from_arrays(chances, np.zeros((7, 2)))
    features = np.column_stack([np.diag([2, 2, 2, 2, 2, 2, 1]), [1, 1, 1, 1, 1, 1, 2]])
    weights = np.array([1, 1, 1, 1, 1, 1, 10, 1])
    # The behaviour policy visits all states alike, and the target would stay in the last one.
    always_solid, behaviour = np.full(7, SOLID), np.tile([6 / 7, 1 / 7], (7, 1))

    def errors(policy: np.ndarray, X: np.ndarray, w: np.ndarray) -> np.ndarray:
        visits = np.full(7, 1 / 7)
        history = tabular.semi_gradient_evaluation(mdp, 0.99, policy, X, w, visits, 0.1, SWEEPS)
        return abs(history @ X.T).max(axis=1)

    return {
        "Features, off-policy": errors(always_solid, features, weights),
        "Features, on-policy": errors(behaviour, features, weights),
        "Table, off-policy": errors(always_solid, np.eye(7), features @ weights),
    }


def draw_baird(errors: Curves) -> Figure:
    figure, axes = panels(1, width=6.2)
    labels = {"title": "Baird's counterexample", "xlabel": "Sweeps", "ylabel": "Largest error of V"}
    plot(
        axes,
        np.arange(1, SWEEPS + 2),
        errors,
        xscale="log",
        yscale="log",
        ylim=(1e-3, 1e6),
        **labels,
    )
    return figure
