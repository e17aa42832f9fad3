"""What all the figures share: their size, their styles, and panels with a legend."""

import colorsys
import math
import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dqn.report import intervals

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,  # A $ in a label is a dollar.
    "text.usetex": False,
}
WIDTH = 6.75  # inches
GREY = "#333333"  # the baseline's
# The first seven stay apart under the common kinds of colour blindness.
COLORS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255"),
    *("#999933", "#332288", "#8c564b", "#999999", "#ee3377"),
)
MARKERS = "os^DvP<X>*phd"
DASHES = ("-", "--", "-.", ":")


class Drawn(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


def style(index: int) -> dict[str, Any]:
    """Colours, markers and dashes cycle apart, so that a line can be found in grey too."""
    if index < len(COLORS):
        color: Any = COLORS[index] if index >= 0 else GREY
    else:  # Steps of the golden ratio never come back to a hue.
        color = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.8, 0.55 + index % 3 * 0.15)
    return {
        "color": color,
        "marker": MARKERS[index % len(MARKERS)],
        "markersize": 3.5,
        "linestyle": DASHES[max(index, 0) % len(DASHES)],
    }


def band(
    axes: Any, x: np.ndarray, y: intervals.Estimate, style: dict[str, Any], **more: Any
) -> None:
    axes.fill_between(x, y.low, y.high, color=style["color"], alpha=0.14, linewidth=0)
    axes.plot(x, y.value, **style, **more)


def with_legend(entries: list[tuple[str, dict[str, Any]]], height: float) -> Figure:
    labels = [textwrap.fill(label, 95) for label, _ in entries]
    most_columns = max(1, 105 // (max(map(len, labels)) + 8))  # in characters, with the line
    columns = math.ceil(len(labels) / math.ceil(len(labels) / most_columns))
    lines = sum(label.count("\n") + 1 for label in labels)
    figure = Figure((WIDTH, height + 0.17 * math.ceil(lines / columns)), layout="constrained")
    handles = [Line2D([], [], **own) for _, own in entries]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=3)
    return figure


def panels_height(count: int, columns: int) -> float:
    return 0.3 + math.ceil(count / columns) * {1: 2.8, 2: 2.2, 3: 1.8, 4: 1.6}[columns]


def add_panel(figure: Figure, index: int, count: int, columns: int, title: str) -> Any:
    axes = figure.add_subplot(math.ceil(count / columns), columns, index + 1)
    axes.set_title("\n".join(textwrap.fill(line, 84 // columns) for line in title.split("\n")))
    return axes


def fix_margins(figure: Figure, columns: int) -> None:
    """Matplotlib's own layout takes seconds for each dozen panels. Margins here are in inches."""
    rows, height = math.ceil(len(figure.axes) / columns), figure.get_figheight()
    title = 0.12 + 0.16 * max(axes.get_title().count("\n") + 1 for axes in figure.axes)
    bottom = figure.legends[0].get_window_extent().height / figure.dpi + 0.5
    panel = (height - bottom - title - (rows - 1) * (title + 0.2)) / rows
    if panel > 0.5:
        figure.set_layout_engine(None)
        margins = {"left": 0.1, "right": 0.98, "bottom": bottom / height, "top": 1 - title / height}
        figure.subplots_adjust(**margins, wspace=0.45, hspace=(title + 0.2) / panel)
