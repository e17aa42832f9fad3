"""Pictures of a policy and its values."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dqn.common.runs import atomic_write
from tabular.problems.blackjack import HIT, SHAPE
from tabular.problems.envs import Layout
from tabular.problems.problem import Problem
from tabular.tables import Tables

MOST_CELLS_WITH_ARROWS = 2500
_DIRECTIONS = {"↑": (0, -1), "→": (1, 0), "↓": (0, 1), "←": (-1, 0)}


def policy_figure(problem: Problem, tables: Tables) -> Figure:
    if problem.layout is None:
        figure = Figure((8, 3.8), layout="constrained")
        draw_blackjack(figure.subplots(1, 2), tables)
        return figure
    height, width = problem.layout.shape
    inches = min(0.8, 9 / max(height, width))  # for a cell
    figure = Figure((inches * width + 1.2, max(inches * height + 0.3, 1.5)), layout="constrained")
    draw_grid(figure.subplots(), problem.layout, tables)
    return figure


def draw_grid(axes: Any, layout: Layout, tables: Tables) -> None:
    """V as colour, and an arrow for each action, longer for the likelier."""
    cells = np.array([list(row) for row in layout.rows])
    standing = np.isin(cells, list(layout.STANDING))
    image = axes.imshow(np.where(standing, tables.V.reshape(cells.shape), np.nan), cmap="viridis")
    axes.figure.colorbar(image, ax=axes, label="V", shrink=0.9)
    axes.set(xticks=[], yticks=[], facecolor="0.85")
    if cells.size > MOST_CELLS_WITH_ARROWS:
        return
    for (row, column), kind in np.ndenumerate(cells):
        if kind == "S":
            axes.text(column - 0.44, row - 0.44, kind, va="top", color="white", fontsize=8)
        elif kind != ".":
            axes.text(column, row, kind, ha="center", va="center")
    policy = tables.policy.reshape(*cells.shape, -1)
    rows, columns, actions = np.nonzero((policy > 0) & standing[..., None])
    length = 0.42 * np.sqrt(policy[rows, columns, actions])
    dx, dy = np.array([_DIRECTIONS[arrow] for arrow in layout.arrows])[actions].T * length
    style = {
        "color": "white",
        "edgecolor": "black",
        "linewidth": 0.4,
        "width": 0.06,
        "headwidth": 3,
    }
    sizes = {"units": "xy", "angles": "xy", "scale": 1, "headlength": 3, "headaxislength": 3}
    axes.quiver(columns, rows, dx, dy, **style, **sizes)


def draw_blackjack(both_axes: Any, tables: Tables) -> None:
    """V as colour, with H where the policy hits and S where it sticks."""
    V, hits = tables.V.reshape(SHAPE), tables.policy.reshape(*SHAPE, 2)[..., HIT]
    totals, cards = range(12, 22), range(1, 11)
    for ace, axes in enumerate(both_axes):
        where = {"origin": "lower", "extent": (0.5, 10.5, 11.5, 21.5)}
        image = axes.imshow(V[12:22, 1:, ace], cmap="RdBu", vmin=-1, vmax=1, **where)
        for total in totals:
            for card in cards:
                letter = {0.0: "S", 1.0: "H"}.get(hits[total, card, ace], "·")
                color = "white" if abs(V[total, card, ace]) > 0.6 else "black"
                weight = "bold" if letter == "H" else "normal"
                axes.text(card, total, letter, ha="center", va="center", c=color, weight=weight)
        axes.set_xticks(cards, ["A", *map(str, cards[1:])])
        axes.set(yticks=totals, xlabel="Dealer's card", ylabel="Player's sum")
        axes.set_title(("No usable ace", "Usable ace")[ace])
    axes.figure.colorbar(image, ax=list(both_axes), label="V", shrink=0.8)


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=90, metadata={"Software": None})
