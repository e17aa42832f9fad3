"""Exploration, on-policy against off-policy, and the bias of a maximum."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import tabular
from tabular import plots
from tabular.figures.common import Curves, log_spaced, mark_level, panels, plot, watch
from tabular.online.learner import Learner
from tabular.problems import blackjack
from tabular.problems.textbook import LEFT

EXPLORATION_EPISODES = log_spaced(200_000, 22)[4:]
GLIE_EPISODES = 200


def measure_exploration() -> Curves:
    """The exact value of the policy that Q-learning acts by, exploration included."""
    lake = tabular.model_of("FrozenLake-v1")

    def values(epsilon: Any) -> np.ndarray:
        def value(learner: Learner) -> float:
            explore = learner.schedules()["epsilon"]
            acting = explore / lake.n_actions + (1 - explore) * learner.tables.policy
            return tabular.start_value(lake, learner.gamma, acting)

        return watch("FrozenLake-v1", 10, EXPLORATION_EPISODES, value, epsilon=epsilon)

    return {
        "Greedy": values(0.0),
        "Constant epsilon, 0.1": values(0.1),
        "GLIE": values({"decay_episodes": GLIE_EPISODES}),
        "Optimum": np.array(tabular.value_iteration(lake, 0.99).start_value),
    }


def draw_exploration(values: Curves) -> Figure:
    figure, axes = panels(1, width=6.2)
    mark_level(axes, float(values["Optimum"]), "Optimum")
    seeds = {label: curves for label, curves in values.items() if curves.ndim}
    for curves in seeds.values():
        axes.fill_between(EXPLORATION_EPISODES, curves.min(0), curves.max(0), alpha=0.15)
    labels = {"xlabel": "Episodes", "ylabel": "Value of the policy followed", "title": "FrozenLake"}
    plot(
        axes, EXPLORATION_EPISODES, {k: v.mean(0) for k, v in seeds.items()}, xscale="log", **labels
    )
    return figure


CLIFF_EPISODES = np.arange(0, 501, 10)


def measure_cliff() -> dict[str, Curves]:
    """Example 6.6: returns while learning, and the greedy path at the end of a longer run."""
    measured: dict[str, Curves] = {"returns": {}, "paths": {}}
    for label, method in (("SARSA", "sarsa"), ("Q-learning", "q_learning")):
        settings: dict[str, Any] = {"method": method, "epsilon": 0.1, "gamma": 1}
        totals = watch(
            "CliffWalking-v1",
            100,
            CLIFF_EPISODES,
            lambda run: run.clock["total_return"],
            step_size=0.5,
            **settings,
        )
        measured["returns"][label] = np.diff(totals).mean(axis=0) / np.diff(CLIFF_EPISODES)
        measured["paths"][label] = _greedy_path(Learner("CliffWalking-v1", **settings).run(10**6))
    return measured


def _greedy_path(learner: Learner) -> np.ndarray:
    """The (row, column) of each cell on the way."""
    env, policy = learner.problem.make_env(), learner.tables.policy
    path, ended = [env.reset()[0]], False
    while not ended and len(path) < len(policy):
        state, _, ended, *_ = env.step(policy[path[-1]].argmax())
        path.append(state)
    return np.column_stack(np.divmod(path, 12))


def draw_cliff(measured: dict[str, Curves]) -> Figure:
    figure, (left, right) = panels(2, width=4.8)
    cliff = np.zeros((4, 12))
    cliff[3, 1:-1] = 1
    left.pcolor(np.arange(13) - 0.5, np.arange(5) - 0.5, cliff, cmap="Greys", vmax=3, ec="0.8")
    for shift, (label, path) in zip((-0.08, 0.08), measured["paths"].items(), strict=True):
        left.plot(path[:, 1] + shift, path[:, 0], linewidth=2.5, label=label)
    for column, text in ((0, "S"), (5.5, "The cliff"), (11, "G")):
        left.text(column, 3.25, text, ha="center", va="center")
    left.set(aspect=1, ylim=(3.5, -0.5), xticks=[], yticks=[], title="Greedy paths")
    labels = {"title": "While exploring", "xlabel": "Episodes", "ylabel": "Return"}
    plot(right, CLIFF_EPISODES[1:], measured["returns"], ylim=(-100, 0), **labels)
    return figure


SAMPLING_EPISODES = log_spaced(10_000, 17)


def measure_blackjack() -> dict[str, Any]:
    """Example 5.4: soft 13 against a deuce, sticking on 20, judged from random play."""
    game = tabular.model_of("Blackjack-v1")
    state = np.ravel_multi_index((13, 2, 1), blackjack.SHAPE)
    from_there = replace(game, start=1.0 * (np.arange(game.n_states) == state))
    policy = np.where(np.indices(blackjack.SHAPE)[0] < 20, blackjack.HIT, blackjack.STICK)
    settings = {"method": "mc", "policy": policy, "behaviour": "uniform", "gamma": 1}

    def estimates(kind: str) -> np.ndarray:
        own = {"importance_sampling": kind, **settings}
        return watch(from_there, 400, SAMPLING_EPISODES, lambda run: run.V[state], **own)

    learner = Learner(
        "Blackjack-v1",
        "off_policy_mc_control",
        behaviour="uniform",
        step_size="average",
        importance_sampling="weighted",
    )
    return {
        "truth": tabular.start_value(from_there, 1, policy),
        "estimates": {"Ordinary": estimates("ordinary"), "Weighted": estimates("weighted")},
        "learned": learner.run().tables,
    }


def draw_blackjack(measured: dict[str, Any]) -> Figure:
    figure, (left, *charts) = panels(3, width=3.7)
    errors = {k: ((v - measured["truth"]) ** 2).mean(0) for k, v in measured["estimates"].items()}
    labels = {"title": "Importance sampling", "xlabel": "Episodes", "ylabel": "Mean squared error"}
    plot(left, SAMPLING_EPISODES, errors, xscale="log", yscale="log", **labels)
    plots.draw_blackjack(charts, measured["learned"])
    return figure


BIAS_EPISODES = np.arange(0, 301, 10)


def measure_maximization_bias() -> Curves:
    """Example 6.7: the share of episodes that go left. Each episode updates Q(A, .) once."""

    def lefts(learner: Learner) -> float:
        return np.asarray(learner.tables.visits)[0, LEFT]

    shares = {}
    for label, method in (("Q-learning", "q_learning"), ("Double Q-learning", "double_q_learning")):
        settings = {"method": method, "epsilon": 0.1, "step_size": 0.1}
        counts = watch("MaximizationBias-v0", 500, BIAS_EPISODES, lefts, **settings)
        shares[label] = np.diff(counts).mean(axis=0) / np.diff(BIAS_EPISODES)
    return shares


def draw_maximization_bias(shares: Curves) -> Figure:
    figure, axes = panels(1, width=6.2)
    mark_level(axes, 0.05, "Best possible at epsilon 0.1")
    labels = {"xlabel": "Episodes", "ylabel": "Share of episodes that go left"}
    plot(axes, BIAS_EPISODES[1:], shares, ylim=(0, 1), **labels)
    return figure
