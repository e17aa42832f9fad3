"""Tables for a paper. They need no LaTeX package."""

import math
import unicodedata
from typing import Any

import pandas as pd

from dqn.report import wording
from dqn.report.analysis import ALL
from dqn.report.study import Study

MOST_COLUMNS = 4  # of scores, that fit the width of a page
_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "-": "-{}",  # Two would make a dash.
    "[": "{[}",  # At the start of a row, these two would belong to the \\ before.
    "*": "{*}",
    "\u2212": "$-$",
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
for _name in (*_GREEK.split(), "upsilon", "phi", "chi", "psi", "omega"):
    _letter = unicodedata.lookup(f"GREEK SMALL LETTER {_name.replace('lambda', 'lamda')}")
    _ESCAPES[_letter] = f"$\\{_name}$"


def escaped(text: str) -> str:
    printable = (each if each.isprintable() else " " for each in unicodedata.normalize("NFC", text))
    return "".join(_ESCAPES.get(each, each) for each in printable)


def table(study: Study, rows: pd.DataFrame, by: str) -> str:
    """The IQM of each `by` in each environment, with its interval. `rows` has the best first."""
    # Where a search's best was run again, that is its score, and not its luckiest trial's.
    rerun = [family for family in study.sweeps if family.rerun in study.settings]
    rows = rows[rows.iqm.notna()]
    if by == "setting":
        rows = rows[~rows.setting.isin([each for family in rerun for each in family.points])]
    cells: dict[str, dict[str, str]] = {}
    for name, own in rows.groupby("env", sort=False):
        # Of two equal scores, the one with more failed seeds is not the best.
        merit = [
            (row.iqm, getattr(row, "failed", 0) / getattr(row, "seeds", 1))
            for row in own.itertuples()
        ]
        for row, its_merit in zip(own.itertuples(), merit, strict=True):
            cells.setdefault(getattr(row, by), {})[str(name)] = _cell(row, its_merit == merit[0])
    envs = list(rows.env.unique())
    grid = [
        [by.capitalize(), *("Normalised" if e == ALL else escaped(study.name_of(e)) for e in envs)]
    ]
    for label, own_cells in cells.items():
        grid.append([escaped(study.name_of(label)), *(own_cells.get(env, "--") for env in envs)])
    if len(envs) > max(MOST_COLUMNS, len(cells)):
        grid = [list(column) for column in zip(*grid, strict=True)]
        grid[0][0] = "Environment"
    header, *body = (" & ".join(row) + r" \\" for row in grid)
    level = f"{100 * study.config.confidence:g}"
    lines = [
        f"% deep-q-lab report, format 1. IQM and its {level}% interval, with the best in bold.",
        r"\begin{tabular}{l" + "c" * (len(grid[0]) - 1) + "}",
        *(r"\hline", header, r"\hline", *body, r"\hline"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _cell(row: Any, is_best: bool) -> str:
    def text(value: float) -> str:
        plain = f"{value:.2f}" if row.env == ALL else wording.number(value)
        return plain.replace("-", "$-$")

    value = rf"\textbf{{\boldmath {text(row.iqm)}}}" if is_best else text(row.iqm)
    if math.isnan(row.iqm_low):
        return value
    return rf"{value} {{\scriptsize [{text(row.iqm_low)}, {text(row.iqm_high)}]}}"
