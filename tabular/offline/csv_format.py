"""Trajectories as CSV: read as spreadsheets save them, and written as a run records them."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from dqn.common.errors import UserError, require
from dqn.common.spreadsheets import DECIMAL_MARKS, Sheet, filled, number, read_sheet
from tabular.offline.dataset import OPTIONAL, REQUIRED, Dataset, from_columns
from tabular.online.agent import TRANSITION

COLUMNS = ("episode", *(TRANSITION.names or ()))
FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "false", "f", "no", "n", ""), False),
}
INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})(?=(\.0+)?$)")
GROUPED = re.compile(r"-?[1-9]\d{0,2}([,. '\u2019]\d{3})+")


def read_csv(path: str | os.PathLike, decimal: str | None = None) -> Dataset:
    """`decimal` is "point" or "comma", and needed only where the numbers leave it open."""
    sheet = read_sheet(path, REQUIRED, OPTIONAL)
    cells, parsed = sheet.cells, sheet.parsed
    advice = "name the decimal mark with decimal=point or decimal=comma"
    grouped = [name for name in ("state", "next_state") if _has_thousands(cells, name)]
    numeric = ("reward", "action_prob", *grouped)
    mark = DECIMAL_MARKS[decimal] if decimal else sheet.decimal_mark(numeric, advice)
    for name in grouped:
        plain = {text: _without_thousands(text, mark) for text in set(cells[name])}
        cells[name] = [plain[text] for text in cells[name]]
    columns: dict[str, np.ndarray] = {
        "episode": parsed("episode", filled),
        "reward": parsed("reward", lambda text: number(filled(text), mark)),
        "terminated": parsed("terminated", _flag),
    }
    if "" in cells["terminated"] and any(t and not _flag(t) for t in set(cells["terminated"])):
        parsed("terminated", filled)  # A blank is false only where nothing else is.
    if "truncated" in cells:
        columns["truncated"] = parsed("truncated", _flag)
    if "action_prob" in cells:
        columns["action_prob"] = parsed("action_prob", lambda text: number(text or "nan", mark))
    if any(cells.get("action", ())):
        columns["action"] = parsed("action", _integer if _all_integers(cells["action"]) else filled)
        _require_one_spelling(sheet, ("action",))

    # After termination the next state is never used, so it may be blank, or a word such as "end"
    # or a -1 among states that are otherwise indices.
    integers = _all_integers(cells["state"])
    negative = any(text.startswith("-") for text in set(cells["state"]))
    for row in np.flatnonzero(columns["terminated"]).tolist():
        after = cells["next_state"][row]
        is_state = INTEGER.match(after) and (negative or after[0] != "-") if integers else after
        if not is_state:
            cells["next_state"][row] = cells["state"][row]
    for name in ("state", "next_state"):
        columns[name] = parsed(name, _integer if integers else filled)
    _require_one_spelling(sheet, ("state", "next_state"))
    data = from_columns(columns, sheet.where)
    # What is left of a flag is either an error or the same flag, but 100 becomes 1.
    if (last := sheet.last_cell) and not (last in ("terminated", "truncated") and cells[last][-1]):
        note = f"{sheet.where(-1)}: the file stops in mid-line, so its last {last} may be cut short"
        return replace(data, notes=(*data.notes, note))
    return data


class Recorder:
    """Writes a learner's transitions as they come. `starts` are the spaces' first values."""

    def __init__(self, file: IO[bytes], state_start: int, action_start: int) -> None:
        self._file, self._episodes = file, 0
        self._starts = {"state": state_start, "next_state": state_start, "action": action_start}
        file.write(",".join(COLUMNS).encode() + b"\n")

    def __call__(self, steps: np.ndarray) -> None:
        ends = steps["terminated"] | steps["truncated"]
        columns = [self._episodes + ends.cumsum() - ends]
        # Adding an int64 also turns the flags into 0 and 1.
        columns += [steps[name] + np.int64(self._starts.get(name, 0)) for name in COLUMNS[1:]]
        rows = zip(*(map(repr, column.tolist()) for column in columns), strict=True)
        self._file.write("".join(",".join(row) + "\n" for row in rows).encode())
        self._episodes += int(ends.sum())


def _require_one_spelling(sheet: Sheet, names: Sequence[str]) -> None:
    """'Left' beside 'left' may be a slip or a second label, and either guess changes the result."""
    spellings: dict[str, str] = {}
    for name in names:
        for text in dict.fromkeys(sheet.cells[name]):
            other = spellings.setdefault(text.casefold().rstrip(".") or text, text)
            if other != text:
                raise UserError(
                    f"{sheet.where(sheet.cells[name].index(text))}: {name} is {text!r}, and "
                    f"elsewhere {other!r}: spell them alike, or more differently"
                )


def _has_thousands(cells: dict[str, list[str]], name: str) -> bool:
    """Whether the states are integers, and a spreadsheet wrote this column's large ones in groups.

    Where none is plain, "1,200" may as well be a pair of coordinates, and stays a label.
    """
    states = set(cells["state"]) - {""}
    plain = set(filter(INTEGER.match, states))
    is_numeric = bool(plain) and all(map(GROUPED.fullmatch, states - plain))
    return is_numeric and any(map(GROUPED.fullmatch, set(cells[name])))


def _without_thousands(text: str, decimal: str) -> str:
    return re.sub(r"[^\d-]", "", text) if GROUPED.fullmatch(text) and decimal not in text else text


def _flag(text: str) -> bool:
    require(text.lower() in FLAGS, f"is {text!r}, not true, false, 1 or 0")
    return FLAGS[text.lower()]


def _all_integers(cells: list[str]) -> bool:
    return all(INTEGER.match(text) for text in set(cells) if text)


def _integer(text: str) -> int:
    if not (match := INTEGER.match(filled(text))):
        raise ValueError(f"is {text!r}, where the others are integers")
    return int(match[0])
