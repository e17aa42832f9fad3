"""The report in words and tables, for both the terminal and the page."""

import math
import textwrap
from collections import Counter
from typing import Any, NamedTuple

from dqn.report import intervals
from dqn.report.analysis import ALL, HIGHEST, OTHER_SCORES, TOO_FEW, TRIAL
from dqn.report.curve_scores import AUC, ONLINE_RETURN, STEPS_TO_THRESHOLD
from dqn.report.labels import UNSET, differing, grouped
from dqn.report.reading import AS_PLANNED, PRUNED
from dqn.report.scores import RETURN
from dqn.report.study import Study

SCORE_NAMES = {
    RETURN: "final greedy return",
    ONLINE_RETURN: "online return",
    AUC: "area under the curve",
    STEPS_TO_THRESHOLD: "steps to the threshold",
}
MOST_ROWS = 20  # of a table in the terminal


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "-"
    return (
        f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def level(report: Study) -> str:
    return f"{100 * report.config.confidence:g}%"


def score_name(report: Study) -> str:
    name = SCORE_NAMES.get(report.config.score, report.config.score)
    return name if report.sign > 0 else f"{name}, lower is better"


def overview(report: Study) -> str:
    statuses = Counter(seed.status for seed in report.found).most_common()
    settings, envs = len(report.settings), len(report.envs)
    return (
        f"{counted(settings, 'setting')} on {counted(envs, 'environment')}. "
        f"Seeds: {', '.join(f'{count:,} {status}' for status, count in statuses)}."
    )


def results(report: Study) -> list[Table]:
    """A table for each environment, after one for all of them together."""
    interval = f"{level(report)} interval"
    header = ["setting", "seeds", "IQM", interval, "mean", "P(improves)", interval, "verdict"]
    tables = []
    for env, rows in grouped(report.summary.itertuples(), lambda row: row.env).items():
        tables.append(Table(_title(report, env), header, [_result(row) for row in rows]))
    return tables


def _title(report: Study, table: str) -> str:
    if table == ALL:
        return f"Over {len(report.pooled_envs)} environments: normalised score"
    return f"{table}: {score_name(report)}"


def _format_for(table: str) -> Any:
    return lambda value: f"{value:.3f}" if table == ALL and not math.isnan(value) else number(value)


def _cells(value: float, low: float, high: float, text: Any) -> list[str]:
    span = "-" if math.isnan(low) else f"{text(low)} to {text(high)}"
    return ["-" if math.isnan(value) else text(value), span]


def _result(row: Any) -> list[str]:
    score = _format_for(row.env)
    troubles = [f"{row.diverged} diverged"] * bool(row.diverged)
    troubles += [f"{row.failed - row.diverged} failed"] * (row.failed > row.diverged)
    troubles += [f"{row.left_out} left out"] * (row.left_out > 0 and row.verdict != PRUNED)
    return [
        row.setting,
        f"{row.seeds} ({', '.join(troubles)})" if troubles else str(row.seeds),
        *_cells(row.iqm, row.iqm_low, row.iqm_high, score),
        score(row.mean),
        *_cells(row.p_improvement, row.p_low, row.p_high, "{:.2f}".format),
        row.verdict,
    ]


def other_scores(report: Study) -> Table:
    """The IQM under each score that the runs have."""
    rows = report.summary[(report.summary.env != ALL) & (report.summary.seeds > 0)]
    known = {column: key for column, key in OTHER_SCORES.items() if rows[column].notna().any()}
    cells = rows[["env", "setting", *known]].to_numpy().tolist() if len(known) > 1 else []
    header = ["environment", "setting", *(SCORE_NAMES[key] for key in known.values())]
    return Table("The IQM by each score", header, [[*x[:2], *map(number, x[2:])] for x in cells])


def tuned(report: Study) -> Table:
    header = ["environment", "setting", "tried", "as chosen", "IQM", f"{level(report)} interval"]
    rows = []
    for row in report.tuned.to_dict("records"):
        text = _format_for(row["env"])
        cells = [row["env"], row["setting"], str(row["tried"]), text(row["top_iqm"])]
        cells += _cells(row["iqm"], row["iqm_low"], row["iqm_high"], text)
        rows.append([*cells, row["estimated_on"], row["verdict"]])
    return Table("Each agent at its best setting", [*header, "estimated on", "verdict"], rows)


def best_values(report: Study) -> Table:
    """A trial's label does not show its values."""
    rows, best = [], report.tuned[report.tuned.env == report.headline]
    for family in report.sweeps:
        for setting in best.setting[best.agent == family.name]:
            if setting in report.trials or setting == family.rerun:
                values = report.values[report.pooled_envs[0], setting]
                rows += [[setting, key, values.get(key, UNSET)] for key in family.keys]
    return Table("What the search found", ["setting", "key", "value"], rows)


def importances(report: Study) -> Table:
    rows = [[agent, key, f"{share:.2f}"] for agent, key, share in report.importances.to_numpy()]
    return Table("Importance of each key", ["agent", "key", "share of variance"], rows)


def per_env_tuning(report: Study) -> Table:
    header = ["best single setting", "its score", "tuned for each", "gain"]
    text = _format_for(ALL)
    rows = [[row[1], *map(text, row[2:])] for row in report.per_env_tuning.to_numpy()]
    return Table("One setting for all environments, or one for each", header, rows)


def tuning(report: Study) -> list[Table]:
    tables = tuned(report), best_values(report), importances(report), per_env_tuning(report)
    return [table for table in tables if table.rows]


def verdicts(report: Study) -> str:
    other = "its table's baseline"
    if (report.summary.verdict == HIGHEST).any():
        other = "the highest setting, since a sweep has no baseline unless you name one (baseline=)"
    return (
        f"P(improves) is the chance that a seed beats one of {other}. Each interval stands alone, "
        "and the verdicts allow for the number of comparisons."
    )


def pairs(report: Study) -> Table:
    settings = [each for each in report.ranked if each not in report.trials]
    count = len(set(report.settings_on(report.pooled_envs)) - report.trials)
    comparisons = math.comb(count, 2) * report.weight_of(report.headline)

    def cell(setting: str, other: str) -> str:
        if setting == other:
            return "-"
        p, verdict = report.compare(setting, other, report.pooled_envs, comparisons)
        return f"{p.value:.2f}" + "*" * (verdict in ("better", "worse"))

    rows = [
        [f"{place}. {setting}", *(cell(setting, other) for other in settings)]
        for place, setting in enumerate(settings, 1)
    ]
    return Table("Every pair", ["setting", *map(str, range(1, len(rows) + 1))], rows)


def problems(report: Study) -> Table:
    """Seeds of one run that met the same fate share a row."""
    troubled = [seed for seed in report.found if seed.status not in AS_PLANNED]
    fates = grouped(
        troubled,
        lambda seed: (seed.status, seed.folder.parent if seed.config else seed.folder, seed.cause),
    )
    rows = [
        [status, str(run), ",".join(str(seed.number) for seed in own if seed.config) or "-", cause]
        for (status, run, cause), own in fates.items()
    ]
    return Table("Runs that need a look", ["status", "folder", "seeds", "cause"], rows)


def differences(report: Study) -> list[Table]:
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


def scales(report: Study) -> Table:
    rows = [[env, *map(number, report.scales[env][:2])] for env in report.envs]
    return Table("Normalisation", ["environment", "counts as 0", "counts as 1"], rows)


def normalization(report: Study) -> str:
    if report.config.reference:
        return f"Normalised scores run from low (0) to high (1) of {report.config.reference}."
    return (
        "Normalised scores run from the worst seed of any setting in that environment (0) to the "
        "best (1), so they change when runs are added. reference= fixes the scale."
    )


def cautions(report: Study) -> list[str]:
    """What a reader must know before trusting the numbers."""
    notes, statuses = [], {seed.status for seed in report.found}
    scored = report.summary[report.summary.seeds > 0]
    if scored.empty:
        notes.append(f"No seed has a {report.config.score} yet, so there is nothing to compare.")
    few = scored[~scored.enough_seeds.astype(bool) & (scored.verdict != TRIAL)]
    if len(few):
        notes.append(
            f"There are {TOO_FEW} to tell in {len(few):,} of {counted(len(scored), 'row')}: their "
            f"intervals are too narrow, or missing. Run at least {intervals.ENOUGH_SEEDS} seeds "
            f"(num_seeds=), or {intervals.ENOUGH_SEEDS_ON_MANY} on each of {intervals.MANY_ENVS} "
            "environments."
        )
    last = {s.env: s.score for s in report.found if s.has_failed and s.score is not None}
    if values := [f"{number(score)} on {env}" for env, score in last.items()]:
        notes.append(
            "A seed that failed (it diverged, crashed, never ends or missed the threshold) loses "
            f"to every other seed. Its score counts as {', '.join(values)}."
        )
    left_out = [seed for seed in report.found if seed.score is None]
    if any(seed.status not in ("repeated", PRUNED) for seed in left_out) and not scored.empty:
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
    incomplete = set(report.settings) - set(ranked) - report.pruned
    if len(report.pooled_envs) < len(report.envs) or incomplete:
        notes.append(
            "Not every setting has scores on every environment. The overall ranking covers "
            f"{counted(len(ranked), 'setting')} on {', '.join(report.pooled_envs)}."
        )
    if report.baseline and (scored.baseline != report.baseline).any():
        notes.append(f"Where {report.baseline} has no scores, another setting takes its place.")
    if len(report.tuned):
        notes.append(
            "The best of many settings owes something to luck. Quote the IQM under 'Each agent at "
            "its best setting', which is without it. That takes two seeds or more."
        )
    if len(report.shown) < len(report.settings):
        notes.append(
            f"The learning curves and the final scores are drawn for {len(report.shown)} of "
            f"{len(report.settings):,} settings (top=)."
        )
    return notes


def for_terminal(report: Study) -> str:
    tables = results(report)
    if report.sweeps and len(report.pooled_envs) == len(report.envs) > 1:
        tables = tables[:1]  # The page has each environment's.
    tables += [other_scores(report)] * (len(report.envs) == 1 and not report.sweeps)
    tables = [table for table in (*tables, *tuning(report), problems(report)) if table.rows]
    notes = cautions(report)
    if len(report.pooled_envs) > 1:
        notes.insert(0, normalization(report))
    if report.summary.p_improvement.notna().any():
        notes.insert(0, verdicts(report))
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
