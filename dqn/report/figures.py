"""The report's figures, sized for the width of a paper's page."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqn.report import curves, drawing, intervals, sweep_figures, wording
from dqn.report.analysis import ALL, TOO_FEW, TRIAL
from dqn.report.drawing import WIDTH, Drawn
from dqn.report.reading import GREEDY_RETURN, TRAINING_RETURN
from dqn.report.study import Study

NAMES = ("iqm", "improvement", "curves_steps", "curves_episodes", "curves_time", "profiles")
_CURVE_NAMES = {TRAINING_RETURN: "Return in training", GREEDY_RETURN: "Greedy return"}


def draw_all(report: Study) -> Iterator[Drawn]:
    """Those figures for which there is data. Draw and save them under STYLE."""
    if not report.ranked:
        return
    yield from sweep_figures.draw_all(report)
    level = wording.level(report)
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
            "The chance that a seed of the setting beats one of the other in the same "
            f"environment, with its {level} interval. A tie counts a half.",
            _improvement(report),
        ),
        ("Learning curves over steps", band, _curves(report, "steps", "Environment steps")),
        ("Learning curves over episodes", band, _curves(report, "episodes", "Episodes")),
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


def _curves(report: Study, axis: str, x_label: str) -> Figure | None:
    panels: dict[str, dict[str, curves.Curve]] = {}
    for env in report.envs:
        for setting in report.shown:
            seeds = report.groups.get((env, setting), [])
            if curve := curves.curve(seeds, report.tag, axis, report.config.confidence):
                panels.setdefault(env, {})[setting] = curve
    if not panels:
        return None
    columns = 2 if len(panels) == 4 else min(len(panels), 3 if len(panels) <= 9 else 4)
    drawn = [each for each in report.shown if any(each in lines for lines in panels.values())]
    figure = _with_legend(report, drawn, drawing.panels_height(len(panels), columns))
    for index, (env, lines) in enumerate(panels.items()):
        axes = drawing.add_panel(figure, index, len(panels), columns, report.name_of(env))
        for setting, (x, y) in lines.items():
            _band(report, axes, x, y, setting)
        axes.set_xlim(0, max(axes.get_xlim()[1], 0 if axis == "seconds" else 5))
        axes.xaxis.set_major_locator(MaxNLocator(max(8 // columns, 3) + 1, steps=[1, 2, 5, 10]))
        if axis != "seconds":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if index >= len(panels) - columns:
            axes.set_xlabel(x_label)
        if index % columns == 0:
            axes.set_ylabel(_CURVE_NAMES.get(report.tag, report.tag))
    if len(panels) > 9:
        drawing.fix_margins(figure, columns)
    return figure


def _profiles(report: Study) -> Figure:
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
        _band(report, axes, thresholds, shares, setting)
    axes.set(xlabel=_score_label(report), ylabel="Share of seeds at least this good")
    axes.set(xlim=thresholds[[0, -1]], ylim=(-0.02, 1.02))
    return figure


def _scores(report: Study) -> Figure:
    rows = _headline_rows(report)
    figure, axes = _with_rows(
        report, rows, [row.enough_seeds or row.verdict == TRIAL for row in rows]
    )
    for y, row in enumerate(rows):
        color = _style(report, row.setting)["color"]
        _interval(axes, y, intervals.Estimate(row.iqm, row.iqm_low, row.iqm_high), color)
        own = np.concatenate(report.strata(row.setting, report.pooled_envs, row.env == ALL))
        spread = np.linspace(-0.16, 0.16, len(own) + 2)[1:-1]  # so that ties stay apart
        axes.plot(own, y + spread, ".", color=color, markersize=4.5, markeredgewidth=0)
    axes.set_xlabel(_score_label(report))
    return figure


def _improvement(report: Study) -> Figure | None:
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
        textwrap.fill(f"Probability of improving on {report.name_of(rows[0].compared_with)}", 70)
    )
    return figure


def _headline_rows(report: Study) -> list[Any]:
    summary = report.summary
    return list(
        summary[(summary.env == report.headline) & summary.setting.isin(report.ranked)].itertuples()
    )


def _score_label(report: Study) -> str:
    if report.headline == ALL:
        return f"Normalised score over {len(report.pooled_envs)} environments"
    return textwrap.fill(f"{report.name_of(report.headline)}: {wording.score_name(report)}", 70)


def _style(report: Study, setting: str) -> dict[str, Any]:
    return drawing.style(report.shown.index(setting) - (report.baseline in report.shown))


def _band(report: Study, axes: Any, x: np.ndarray, y: intervals.Estimate, setting: str) -> None:
    # Each line's markers start at another place, so that lines which coincide all show.
    every = max(1, len(x) // 4)
    start = report.shown.index(setting) * every // len(report.shown)
    drawing.band(axes, x, y, _style(report, setting), markevery=(start, every))


def _interval(axes: Any, y: int, estimate: intervals.Estimate, color: str) -> None:
    axes.fill_betweenx([y - 0.28, y + 0.28], *estimate[1:], color=color, alpha=0.3, linewidth=0)
    axes.vlines(estimate.value, y - 0.36, y + 0.36, color=color, linewidth=2)


def _with_legend(report: Study, settings: list[str], height: float) -> Figure:
    entries = [(report.name_of(setting), _style(report, setting)) for setting in settings]
    return drawing.with_legend(entries, height)


def _with_rows(report: Study, rows: list[Any], enough_seeds: list[bool]) -> tuple[Figure, Any]:
    labels = [
        textwrap.fill(report.name_of(row.setting) + f" ({TOO_FEW})" * (not enough), 44)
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
