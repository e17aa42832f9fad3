"""The figures of a grid or a search."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from dqn.report import drawing, intervals, tuning, wording
from dqn.report.analysis import ALL
from dqn.report.designs import GRID, SEARCH, Family, number, suits_log_scale
from dqn.report.drawing import WIDTH, Drawn
from dqn.report.labels import natural
from dqn.report.study import Study

NAMES = ("sensitivity", "heat_map", "importance")
MOST_PANELS = 24  # Past this, only the table that ranks the settings is drawn.
MOST_TICKS = 6


def draw_all(study: Study) -> Iterator[Drawn]:
    if len(study.sensitivity):
        caption = (
            f"The IQM along each numeric key, with its {wording.level(study)} interval. In a grid, "
            "the other keys stay at the agent's best setting in that panel. In a search, each dot "
            "is a trial, a cross is a pruned one, and the line is the IQM of neighbouring trials."
        )
        yield Drawn("sensitivity", "Sensitivity", caption, _sensitivity(study))
    if grids := [each for each in study.sweeps if each.design == GRID and len(each.keys) > 1]:
        caption = (
            "The IQM over two keys, with any others at the best setting. Brighter is better, and "
            "the agents share one scale in each environment."
        )
        yield Drawn("heat_map", "Two keys at once", caption, _heat_maps(study, grids))
    if len(study.importances):
        caption = (
            "The share of the variance in the trials' ranks that involves each key, within the "
            "ranges that were searched. Luck belongs to no key, and an interaction to both."
        )
        yield Drawn("importance", "Importance of each key", caption, _importances(study))


def _tables(study: Study, panels_for_each: int) -> list[str]:
    fits = len(study.tables) * panels_for_each <= MOST_PANELS
    return study.tables if fits else [study.headline]


def _title(study: Study, table: str) -> str:
    return f"{len(study.pooled_envs)} environments" if table == ALL else study.name_of(table)


def _style(study: Study, family: Family) -> dict[str, Any]:
    return drawing.style(study.families.index(family))


def _sensitivity(study: Study) -> Figure:
    frame = study.sensitivity
    keys = list(frame.key.unique())
    tables = _tables(study, len(keys))
    panels = [(key, table) for key in keys for table in tables]
    columns = min(len(tables), 4) if len(tables) > 1 else 2 if len(keys) == 4 else min(len(keys), 3)
    families = [each for each in study.families if each.name in set(frame.agent)]
    legend = [(study.name_of(each.name), _style(study, each)) for each in families]
    fixed = study.baseline if all(study.baseline not in each.points for each in families) else ""
    level = {"color": drawing.GREY, "linestyle": "--", "linewidth": 1}
    legend += [(study.name_of(fixed), level)] * bool(fixed)
    figure = drawing.with_legend(legend, drawing.panels_height(len(panels), columns))
    first: dict[str, Any] = {}
    for index, (key, table) in enumerate(panels):
        axes = drawing.add_panel(figure, index, len(panels), columns, _title(study, table))
        if first.setdefault(table, axes) is not axes:
            axes.sharey(first[table])
        swept = [each for each in families if key in each.keys]
        for family in swept:
            own = frame[(frame.key == key) & (frame.env == table) & (frame.agent == family.name)]
            y = intervals.Estimate(*own[list(tuning.INTERVAL)].to_numpy(float).T)
            drawing.band(axes, own.value.to_numpy(float), y, _style(study, family))
            if family.design == SEARCH:
                _trials(study, axes, family, key, table)
        if fixed in study.table(table).index:
            axes.axhline(study.table(table).iqm[fixed], **level)
        _key_axis(axes, key, swept)
        axes.set_xlabel(textwrap.fill(study.name_of(key), 110 // columns))
        if index % columns == 0 or (len(tables) > 1 and table == tables[1] and tables[0] == ALL):
            name = "Normalised score" if table == ALL else wording.score_name(study)
            axes.set_ylabel(textwrap.fill(name[0].upper() + name[1:], 24))
    return figure


def _trials(study: Study, axes: Any, family: Family, key: str, table: str) -> None:
    values, scores = family.numbers(key), study.table(table).iqm
    finished = [each for each in values if each in scores.index]
    pruned = [x for each, x in values.items() if each in study.pruned and each not in scores.index]
    faint = {"color": _style(study, family)["color"], "alpha": 0.5, "markersize": 3.5}
    axes.plot([values[each] for each in finished], scores[finished], ".", **faint)
    worst_edge = [0.02 if study.sign_of(table) > 0 else 0.98] * len(pruned)
    axes.plot(pruned, worst_edge, "x", transform=axes.get_xaxis_transform(), **faint)


def _key_axis(axes: Any, key: str, families: list[Family]) -> None:
    values = sorted({value for each in families for value in each.numbers(key).values()})
    told = [each.log_scale[key] for each in families if key in each.log_scale]
    if values[0] > 0 and (any(told) if told else suits_log_scale(values)):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        if values[-1] >= 10 * values[0]:
            axes.tick_params(axis="x", which="minor", labelbottom=False)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    if len(values) <= MOST_TICKS:
        _ticks(axes, values, [f"{value:.4g}" for value in values])
        axes.xaxis.set_minor_locator(NullLocator())


def _ticks(axes: Any, places: Any, labels: list[str]) -> None:
    columns = axes.get_subplotspec().get_geometry()[1]
    along = np.sort(axes.xaxis.get_transform().transform(np.asarray(places, float)))
    # The two closest ticks decide, as if all were that close.
    count = 1 + np.ptp(along) / np.diff(along).min() if len(along) > 1 else 1
    is_crowded = count * (max(map(len, labels)) + 1) > 80 // columns
    slanted = (
        {
            "rotation": 35 if count < 1.5 * len(labels) else 60,
            "ha": "right",
            "rotation_mode": "anchor",
        }
        if is_crowded
        else {}
    )
    axes.set_xticks(places, labels, **slanted)


def _heat_maps(study: Study, grids: list[Family]) -> Figure:
    tables = _tables(study, len(grids))
    panels = [(family, table) for family in grids for table in tables]
    columns = min(len(tables) if len(tables) > 1 else len(panels), 4)
    height = drawing.panels_height(len(panels), columns) * 1.1
    figure = Figure((WIDTH, height), layout="constrained")
    for index, (family, table) in enumerate(panels):
        title = f"{study.name_of(family.name)}\n{_title(study, table)}"
        axes = drawing.add_panel(figure, index, len(panels), columns, title)
        _heat_map(study, axes, family, table, 8.5 - 0.7 * columns)
        if index % columns and len(tables) > 1:
            axes.set(ylabel="", yticks=[])
    return figure


def _heat_map(study: Study, axes: Any, family: Family, table: str, font_size: float) -> None:
    def order(value: str) -> tuple[Any, ...]:
        return number(value) is None, number(value) or 0, natural(value)

    values = {
        key: sorted({x[key] for x in family.points.values()}, key=order) for key in family.keys
    }
    across, up = sorted(values, key=lambda key: -len(values[key]))[:2]
    scores, sign = study.table(table).iqm, study.sign_of(table)
    low, high = (sign * scores).min(), (sign * scores).max()
    shades = np.full((len(values[up]), len(values[across])), np.nan)
    for setting in tuning.slice_of(study, family, [across, up], table):
        y, x = (values[key].index(family.points[setting][key]) for key in (up, across))
        shades[y, x] = (sign * scores[setting] - low) / (high - low) if high > low else 0.5
        if len(values[across]) * axes.get_subplotspec().get_geometry()[1] <= 24:
            text = f"{scores[setting]:.2f}" if table == ALL else wording.number(scores[setting], 3)
            color = "black" if shades[y, x] > 0.55 else "white"
            axes.text(x, y, text, ha="center", va="center", color=color, fontsize=font_size)
    axes.imshow(shades, vmin=0, vmax=1, origin="lower", aspect="auto", cmap="viridis")
    _ticks(axes, range(len(values[across])), values[across])
    axes.set_yticks(range(len(values[up])), values[up])
    axes.set(xlabel=study.name_of(across), ylabel=study.name_of(up))
    axes.grid(False)


def _importances(study: Study) -> Figure:
    frame = study.importances
    families = [each for each in study.sweeps if each.name in set(frame.agent)]
    keys = list(frame.groupby("key").importance.max().sort_values(ascending=False).index)
    bars = [{"color": _style(study, each)["color"], "linewidth": 6} for each in families]
    legend = [(study.name_of(each.name), bar) for each, bar in zip(families, bars, strict=True)]
    figure = drawing.with_legend(legend, 0.7 + len(keys) * (0.1 + 0.14 * len(families)))
    axes, width = figure.add_subplot(), 0.8 / len(families)
    for index, family in enumerate(families):
        own = frame[frame.agent == family.name]
        places = [keys.index(key) - 0.4 + (index + 0.5) * width for key in own.key]
        axes.barh(places, own.importance, width, color=bars[index]["color"])
    axes.set_yticks(range(len(keys)), [study.name_of(key) for key in keys])
    axes.set(xlim=(0, 1), xlabel="Share of the variance in the trials' ranks")
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    return figure
