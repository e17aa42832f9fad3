"""The report in words and tables, for both the terminal and the page."""

import math
import textwrap
from collections import Counter
from typing import Any, NamedTuple

from dqn.report import intervals
from dqn.report.analysis import ALL, TOO_FEW, Report
from dqn.report.grouping import UNSET, differing, grouped
from dqn.report.scores import RETURN

MOST_ROWS = 20  # of a table in the terminal


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def number(value: float) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0.0:.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def score_name(report: Report) -> str:
    name = "final greedy return" if report.config.score == RETURN else report.config.score
    return name if report.sign > 0 else f"{name}, lower is better"


def overview(report: Report) -> str:
    statuses = Counter(seed.status for seed in report.found).most_common()
    settings, envs = len(report.settings), len(report.envs)
    return (
        f"{counted(settings, 'setting')} on {counted(envs, 'environment')}. "
        f"Seeds: {', '.join(f'{count:,} {status}' for status, count in statuses)}."
    )


def results(report: Report) -> list[Table]:
    """A table for each environment, after one for all of them together."""
    level = f"{100 * report.config.confidence:g}% interval"
    header = ["setting", "seeds", "IQM", level, "mean", "P(improves)", level, "verdict"]
    tables = []
    for env, rows in grouped(report.summary.itertuples(), lambda row: row.env).items():
        title = f"{env}: {score_name(report)}"
        if env == ALL:
            title = f"Over {len(report.pooled_envs)} environments: normalised score"
        tables.append(Table(title, header, [_result(row) for row in rows]))
    return tables


def _result(row: Any) -> list[str]:
    def cells(value: float, low: float, high: float, text: Any) -> list[str]:
        span = "-" if math.isnan(low) else f"{text(low)} to {text(high)}"
        return ["-" if math.isnan(value) else text(value), span]

    score = "{:.3f}".format if row.env == ALL else number
    troubles = [f"{row.diverged} diverged"] * bool(row.diverged)
    troubles += [f"{row.failed - row.diverged} failed"] * (row.failed > row.diverged)
    troubles += [f"{row.left_out} left out"] * bool(row.left_out)
    return [
        row.setting,
        f"{row.seeds} ({', '.join(troubles)})" if troubles else str(row.seeds),
        *cells(row.iqm, row.iqm_low, row.iqm_high, score),
        score(row.mean),
        *cells(row.p_improvement, row.p_low, row.p_high, "{:.2f}".format),
        row.verdict,
    ]


def pairs(report: Report) -> Table:
    def cell(setting: str, other: str) -> str:
        if setting == other:
            return "-"
        p, verdict = report.compare(setting, other, report.pooled_envs)
        return f"{p.value:.2f}" + "*" * (verdict in ("better", "worse"))

    rows = [
        [f"{place}. {setting}", *(cell(setting, other) for other in report.ranked)]
        for place, setting in enumerate(report.ranked, 1)
    ]
    return Table("Every pair", ["setting", *map(str, range(1, len(rows) + 1))], rows)


def problems(report: Report) -> Table:
    """Seeds of one run that met the same fate share a row."""
    troubled = [seed for seed in report.found if seed.status != "finished"]
    fates = grouped(
        troubled,
        lambda seed: (seed.status, seed.folder.parent if seed.config else seed.folder, seed.cause),
    )
    rows = [
        [status, str(run), ",".join(str(seed.number) for seed in own if seed.config) or "-", cause]
        for (status, run, cause), own in fates.items()
    ]
    return Table("Runs that need a look", ["status", "folder", "seeds", "cause"], rows)


def differences(report: Report) -> list[Table]:
    """For each environment, every key that differs between the settings of the figures."""
    tables = []
    for env in report.envs:
        own = {
            each: report.values[env, each] for each in report.shown if (env, each) in report.groups
        }
        keys = [key for key in differing(own.values()) if key not in ("agent", "method")]
        rows = [[key, *(values.get(key, UNSET) for values in own.values())] for key in keys]
        if rows:
            tables.append(Table(env, ["key", *own], rows))
    return tables


def scales(report: Report) -> Table:
    rows = [[env, *map(number, report.scales[env][:2])] for env in report.envs]
    return Table("Normalisation", ["environment", "counts as 0", "counts as 1"], rows)


def normalization(report: Report) -> str:
    if report.config.reference:
        return f"Normalised scores run from low (0) to high (1) of {report.config.reference}."
    return (
        "Normalised scores run from the worst seed of any setting in that environment (0) to the "
        "best (1), so they change when runs are added. reference= fixes the scale."
    )


def cautions(report: Report) -> list[str]:
    """What a reader must know before trusting the numbers."""
    notes, statuses = [], {seed.status for seed in report.found}
    scored = report.summary[report.summary.seeds > 0]
    if scored.empty:
        notes.append(f"No seed has a {report.config.score} yet, so there is nothing to compare.")
    if not scored.enough_seeds.all():
        few = scored[~scored.enough_seeds.astype(bool)]
        notes.append(
            f"There are {TOO_FEW} to tell in {len(few):,} of {counted(len(scored), 'row')}: their "
            f"intervals are too narrow, or missing. Run at least {intervals.ENOUGH_SEEDS} seeds "
            f"(num_seeds=), or {intervals.ENOUGH_SEEDS_ON_MANY} on each of {intervals.MANY_ENVS} "
            "environments."
        )
    last = {s.env: s.score for s in report.found if s.has_failed and s.score is not None}
    if last:
        notes.append(
            "A seed that diverged, crashed or never ends loses to every seed that finished. Its "
            f"score counts as {', '.join(f'{number(x)} on {env}' for env, x in last.items())}."
        )
    left_out = [seed for seed in report.found if seed.score is None]
    if any(seed.status not in ("repeated", "pruned") for seed in left_out) and not scored.empty:
        notes.append("Seeds without a score are listed, and left out of the statistics.")
    ids = [own[0].config.get("env.id") for own in grouped(report.found, lambda s: s.env).values()]
    if any(name and count > 1 for name, count in Counter(ids).items()):
        notes.append(
            "Runs that differ in an environment's arguments, wrappers or limits are on different "
            "tasks. If a key leaves the score's meaning alone, compare across it with by=[KEY]."
        )
    if "repeated" in statuses:
        notes.append(
            "A seed that ran twice with the same settings counts once. If the code changed in "
            "between, tell the runs apart with by=[commit] or by=[folder]."
        )
    ranked = report.settings_on(report.pooled_envs)
    if len(report.pooled_envs) < len(report.envs) or len(ranked) < len(report.settings):
        notes.append(
            "Not every setting has scores on every environment. The overall ranking covers "
            f"{counted(len(ranked), 'setting')} on {', '.join(report.pooled_envs)}."
        )
    if (scored.baseline != report.baseline).any():
        notes.append(f"Where {report.baseline} has no scores, another setting is the baseline.")
    if len(report.shown) < len(report.settings):
        notes.append(
            f"The figures show the baseline and the best {len(report.shown) - 1} of the other "
            f"{len(report.settings) - 1:,} settings (top=). The best of many owes something to "
            "luck: confirm it on new seeds."
        )
    return notes


def for_terminal(report: Report) -> str:
    tables = [table for table in (*results(report), problems(report)) if table.rows]
    notes = cautions(report)
    if len(report.pooled_envs) > 1:
        notes.insert(0, normalization(report))
    if len(report.settings) > 1:
        notes.insert(0, "P(improves) is the chance that a seed beats one of its table's baseline.")
    lines = [textwrap.fill(_printable(note), 100, subsequent_indent="  ") for note in notes]
    return "\n\n".join([overview(report), *map(_aligned, tables), "\n".join(lines)]).rstrip()


def _aligned(table: Table) -> str:
    rows = [list(map(_printable, row)) for row in (table.header, *table.rows[:MOST_ROWS])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(table.rows) > MOST_ROWS:
        lines.append(f"  ... and {len(table.rows) - MOST_ROWS:,} more in report.html")
    return "\n".join([_printable(table.title), *lines])


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
