"""The report's figures, sized for the width of a paper's page."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqn.report import curves, intervals, wording
from dqn.report.analysis import ALL, TOO_FEW, Report
from dqn.report.reading import GREEDY_RETURN, TRAINING_RETURN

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
NAMES = ("iqm", "improvement", "curves_steps", "curves_time", "profiles")
WIDTH = 6.75  # inches
# The baseline is dark grey. The next seven stay apart under the common kinds of colour blindness.
COLORS = ("#333333", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255")
DASHES = ("-", "--", ":", "-.")
_CURVE_NAMES = {TRAINING_RETURN: "Return in training", GREEDY_RETURN: "Greedy return"}


class Drawn(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


def draw_all(report: Report) -> Iterator[Drawn]:
    """Those figures for which there is data. Draw and save them under STYLE."""
    if not report.ranked:
        return
    level = f"{100 * report.config.confidence:g}%"
    band = f"Interquartile mean over seeds, with a pointwise {level} bootstrap band."
    figures = [
        (
            "Final score",
            f"The interquartile mean (IQM), with its {level} stratified bootstrap interval. "
            "Each dot is a seed.",
            _scores(report),
        ),
        (
            "Probability of improvement",
            "The chance that a seed of the setting beats a seed of the baseline in the same "
            f"environment, with its {level} interval. A tie counts a half.",
            _improvement(report),
        ),
        ("Learning curves over steps", band, _curves(report, "steps", "Environment steps")),
        (
            "Learning curves over time",
            f"{band} Seeds that trained in one process share its clock, so compare runs with "
            "the same num_seeds on the same hardware.",
            _curves(report, "seconds", "Seconds of training"),
        ),
        (
            "Performance profiles",
            f"The share of seeds that reach each score, with a pointwise {level} band. "
            "A curve that lies above another is better.",
            _profiles(report),
        ),
    ]
    for name, (title, caption, figure) in zip(NAMES, figures, strict=True):
        if figure is not None:
            yield Drawn(name, title, caption, figure)


def _curves(report: Report, axis: str, x_label: str) -> Figure | None:
    panels: dict[str, dict[str, curves.Curve]] = {}
    for env in report.envs:
        for setting in report.shown:
            seeds = report.groups.get((env, setting), [])
            if curve := curves.curve(seeds, report.tag, axis, report.config.confidence):
                panels.setdefault(env, {})[setting] = curve
    if not panels:
        return None
    columns = 2 if len(panels) == 4 else min(len(panels), 3 if len(panels) <= 9 else 4)
    rows = math.ceil(len(panels) / columns)
    drawn = [each for each in report.shown if any(each in lines for lines in panels.values())]
    figure = _with_legend(report, drawn, 0.3 + rows * {1: 2.8, 2: 2.2, 3: 1.8, 4: 1.4}[columns])
    for index, (env, lines) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        for setting, (x, y) in lines.items():
            _band(axes, x, y, _style(report, setting))
        axes.set_title(textwrap.fill(env, 84 // columns))
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(max(8 // columns, 3) + 1, steps=[1, 2, 5, 10]))
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if index >= len(panels) - columns:
            axes.set_xlabel(x_label)
        if index % columns == 0:
            axes.set_ylabel(_CURVE_NAMES.get(report.tag, report.tag))
    return figure


def _profiles(report: Report) -> Figure:
    pooled = report.headline == ALL
    sign = 1 if pooled else report.sign
    strata = {each: report.strata(each, report.pooled_envs, pooled) for each in report.ranked}
    scores = np.concatenate([stratum for own in strata.values() for stratum in own])
    margin = 0.02 * (np.ptp(scores) or abs(scores[0]) or 1)
    thresholds = np.linspace(scores.min() - margin, scores.max() + margin, 209)
    figure = _with_legend(report, report.ranked, 2.8)
    axes = figure.add_subplot()
    for setting, own in strata.items():
        signed = [sign * stratum for stratum in own]
        shares = intervals.profile(signed, sign * thresholds, report.config.confidence)
        _band(axes, thresholds, shares, _style(report, setting))
    axes.set(xlabel=_score_label(report), ylabel="Share of seeds at least this good")
    axes.set(xlim=thresholds[[0, -1]], ylim=(-0.02, 1.02))
    return figure


def _scores(report: Report) -> Figure:
    rows = _headline_rows(report)
    figure, axes = _with_rows(report, rows, [row.enough_seeds for row in rows])
    for y, row in enumerate(rows):
        color = _style(report, row.setting)["color"]
        _interval(axes, y, intervals.Estimate(row.iqm, row.iqm_low, row.iqm_high), color)
        own = np.concatenate(report.strata(row.setting, report.pooled_envs, row.env == ALL))
        spread = np.linspace(-0.16, 0.16, len(own) + 2)[1:-1]  # so that ties stay apart
        axes.plot(own, y + spread, ".", color=color, markersize=4.5, markeredgewidth=0)
    axes.set_xlabel(_score_label(report))
    return figure


def _improvement(report: Report) -> Figure | None:
    rows = [row for row in _headline_rows(report) if not math.isnan(row.p_improvement)]
    if not rows:
        return None
    figure, axes = _with_rows(report, rows, [row.verdict != TOO_FEW for row in rows])
    axes.axvline(0.5, color="0.4", linewidth=0.8, linestyle="--")
    for y, row in enumerate(rows):
        p = intervals.Estimate(row.p_improvement, row.p_low, row.p_high)
        _interval(axes, y, p, _style(report, row.setting)["color"])
    axes.set_xlim(-0.01, 1.01)
    axes.set_xlabel(
        textwrap.fill(f"Probability of improving on {_name(report, rows[0].baseline)}", 70)
    )
    return figure


def _headline_rows(report: Report) -> list[Any]:
    summary = report.summary
    return list(
        summary[(summary.env == report.headline) & summary.setting.isin(report.ranked)].itertuples()
    )


def _score_label(report: Report) -> str:
    if report.headline == ALL:
        return f"Normalised score over {len(report.pooled_envs)} environments"
    return textwrap.fill(f"{report.headline}: {wording.score_name(report)}", 70)


def _name(report: Report, setting: str) -> str:
    return report.names.get(setting, setting)


def _style(report: Report, setting: str) -> dict[str, Any]:
    dash, color = divmod(report.shown.index(setting), len(COLORS))
    return {"color": COLORS[color], "linestyle": DASHES[dash % len(DASHES)]}


def _band(axes: Any, x: np.ndarray, y: intervals.Estimate, style: dict[str, Any]) -> None:
    axes.fill_between(x, y.low, y.high, color=style["color"], alpha=0.14, linewidth=0)
    axes.plot(x, y.value, marker="o" if np.ptp(x) == 0 else "", **style)


def _interval(axes: Any, y: int, estimate: intervals.Estimate, color: str) -> None:
    axes.fill_betweenx([y - 0.28, y + 0.28], *estimate[1:], color=color, alpha=0.3, linewidth=0)
    axes.vlines(estimate.value, y - 0.36, y + 0.36, color=color, linewidth=2)


def _with_legend(report: Report, settings: list[str], height: float) -> Figure:
    labels = [textwrap.fill(_name(report, setting), 95) for setting in settings]
    most_columns = max(1, 105 // (max(map(len, labels)) + 8))  # in characters, with the line
    columns = math.ceil(len(labels) / math.ceil(len(labels) / most_columns))
    lines = sum(label.count("\n") + 1 for label in labels)
    figure = Figure((WIDTH, height + 0.17 * math.ceil(lines / columns)), layout="constrained")
    handles = [Line2D([], [], **_style(report, setting)) for setting in settings]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)
    return figure


def _with_rows(report: Report, rows: list[Any], enough_seeds: list[bool]) -> tuple[Figure, Any]:
    labels = [
        textwrap.fill(_name(report, row.setting) + f" ({TOO_FEW})" * (not enough), 44)
        for row, enough in zip(rows, enough_seeds, strict=True)
    ]
    lines = max((label.count("\n") + 1 for label in labels), default=1)
    figure = Figure((WIDTH, 0.65 + len(rows) * (0.14 + 0.13 * lines)), layout="constrained")
    axes = figure.add_subplot()
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    return figure, axes
