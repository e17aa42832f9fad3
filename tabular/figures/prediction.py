"""Monte Carlo against temporal differences."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import tabular
from tabular.figures.common import Curves, log_spaced, mark_level, panels, plot, watch

BIAS_EPISODES = log_spaced(300, 12)
STEPS_TO_THE_END = 9.0  # from the middle of five states: 3 * 3


def measure_bias_variance() -> Curves:
    """Each seed's estimate of how many steps the random walk takes."""
    chances = np.zeros((7, 1, 7))
    for state in range(1, 6):
        chances[state, 0, [state - 1, state + 1]] = 0.5
    walk = tabular.MDP.from_arrays(chances, np.ones((7, 1)), start=3, terminal=[0, 6])
    methods: dict[str, dict[str, Any]] = {
        "First-visit MC": {"method": "mc", "visits": "first"},
        "Every-visit MC": {"method": "mc", "visits": "every"},
        "TD": {"method": "td", "step_size": {"decay_visits": 5}},
    }
    return {
        label: watch(walk, 2000, BIAS_EPISODES, lambda run: run.V[3], gamma=1, **settings)
        for label, settings in methods.items()
    }


def draw_bias_variance(estimates: Curves) -> Figure:
    figure, (bias, variance, total) = panels(3, width=3.4)
    errors = {label: values - STEPS_TO_THE_END for label, values in estimates.items()}
    x, shared = BIAS_EPISODES, {"xscale": "log", "xlabel": "Episodes"}
    mark_level(bias, 0)
    plot(bias, x, {k: e.mean(0) for k, e in errors.items()}, True, title="Bias", **shared)
    shared["yscale"] = "log"
    plot(variance, x, {k: e.var(0) for k, e in errors.items()}, False, title="Variance", **shared)
    squared = {k: (e**2).mean(0) for k, e in errors.items()}
    plot(total, x, squared, False, title="Mean squared error", **shared)
    return figure


def measure_batch() -> Curves:
    """V(A) and V(B) from the eight episodes of Example 6.4."""
    data = tabular.Dataset.from_arrays(
        episode=[0, 0, 1, 2, 3, 4, 5, 6, 7],
        state=["A"] + ["B"] * 8,
        action=[0] * 9,
        reward=[0, 0, 1, 1, 1, 1, 1, 1, 0],
        next_state=["B"] + ["end"] * 8,
        terminated=[False] + [True] * 8,
    )
    return {
        "Batch MC": tabular.solve(dataset=data, method="mc", gamma=1).V[:2],
        "Batch TD": tabular.solve(dataset=data, method="td", gamma=1).V[:2],
        "DP on the data's MDP": tabular.policy_evaluation(data.maximum_likelihood_mdp(), 1).V[:2],
    }


def draw_batch(values: Curves) -> Figure:
    figure, axes = panels(1, width=6.2)
    for place, (label, heights) in enumerate(values.items()):
        axes.bar_label(axes.bar(np.arange(2) + 0.27 * (place - 1), heights, 0.25, label=label))
    axes.set_xticks([0, 1], ["V(A)", "V(B)"])
    axes.set(ylim=(0, 1), title="A, 0, B, 0 once;  B, 1 six times;  B, 0 once")
    axes.legend(frameon=False, ncols=3, loc="upper center")
    return figure


ALIASING_EPISODES = log_spaced(3000, 25)


def measure_aliasing() -> Curves:
    """The values of two starts. Each leads to its own corridor, of which only the first pays 1,
    and the corridors look alike.
    """
    good, bad, corridor, twin = range(4)
    outcomes = [
        (good, 0, 1.0, corridor, 0.0, False),
        (bad, 0, 1.0, twin, 0.0, False),
        (corridor, 0, 1.0, corridor, 1.0, True),
        (twin, 0, 1.0, twin, 0.0, True),
    ]
    mdp = tabular.MDP.from_outcomes(4, 1, outcomes, [0.5, 0.5, 0, 0], looks_like=[corridor])
    settings = {"gamma": 1, "step_size": "average"}
    return {
        name: watch(mdp, 100, ALIASING_EPISODES, lambda run: run.V[:2], method=method, **settings)
        for name, method in (("MC", "mc"), ("TD", "td"))
    }


def draw_aliasing(values: Curves) -> Figure:
    figure, both = panels(2)
    for axes, (name, V) in zip(both, values.items(), strict=True):
        mark_level(axes, 0)
        mark_level(axes, 1, "True values")
        curves = {"Start that pays 1": V.mean(0)[:, 0], "Start that pays 0": V.mean(0)[:, 1]}
        labels = {"title": name, "xlabel": "Episodes", "ylabel": "V"}
        plot(axes, ALIASING_EPISODES, curves, name == "MC", xscale="log", **labels)
    return figure


N_STEPS = (1, 2, 4, 8, 16, 64)
STEP_SIZES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)
SETTLING_EPISODES = np.arange(10, 2001, 10)


def measure_step_sizes() -> dict[str, Curves]:
    """Example 7.1's error over the first ten episodes; then one seed's V of the middle state."""
    long_walk = tabular.random_walk(19, left_reward=-1)
    truth = tabular.policy_evaluation(long_walk.mdp, 1).V

    def error(n: int, step_size: float) -> float:
        settings = {"method": "td", "n_step": n, "step_size": step_size}
        V = watch(long_walk, 50, range(1, 11), lambda run: run.V, **settings)
        return np.sqrt(((V - truth)[..., 1:-1] ** 2).mean(axis=-1)).mean()

    def middle(step_size: Any) -> np.ndarray:
        settings = {"method": "td", "step_size": step_size, "initial_values": 0.0}
        return watch("RandomWalk-v0", 1, SETTLING_EPISODES, lambda run: run.V[3], **settings)[0]

    return {
        "error": {f"n = {n}": np.array([error(n, size) for size in STEP_SIZES]) for n in N_STEPS},
        "middle": {"Step size 1": middle(1.0), "Robbins-Monro": middle({"decay_visits": 10})},
    }


def draw_step_sizes(measured: dict[str, Curves]) -> Figure:
    figure, (left, right) = panels(2, width=4.8)
    labels = {"title": "19 states, first 10 episodes", "xlabel": "Step size", "ylabel": "RMS error"}
    plot(left, STEP_SIZES, measured["error"], False, ylim=(0.24, 0.6), **labels)
    left.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    for (label, values), style in zip(measured["middle"].items(), (".", "-"), strict=True):
        right.plot(SETTLING_EPISODES, values, style, label=label, markersize=3)
    mark_level(right, 0.5, "True value")
    right.set(title="5 states, one run", xlabel="Episodes", ylabel="V of the middle state")
    right.legend(frameon=False, loc=(0.5, 0.62))
    return figure
