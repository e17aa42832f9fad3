"""Trajectories as CSV: read as spreadsheets save them, and written as a run records them."""

import csv
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from dqn.common.errors import UserError, did_you_mean, require
from dqn.common.files import read_errors
from tabular.config import DECIMAL_MARKS
from tabular.offline.dataset import OPTIONAL, REQUIRED, Dataset, Where, from_columns

COLUMNS = REQUIRED + OPTIONAL
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100
LONGEST_CELL = 200
FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "false", "f", "no", "n", ""), False),
}
INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})(?=(\.0+)?$)")


def read_csv(path: str | os.PathLike, decimal: str | None = None) -> Dataset:
    """`decimal` is "point" or "comma", and needed only where the numbers leave it open."""
    path = Path(path)
    with read_errors(path), path.open(encoding="utf-8-sig", newline="") as file:
        header_row, separator, header = _find_header(path, file)
        rows, cells = _read_rows(path, file, header_row, separator, header)
    require(rows, f"{path} has no rows below its header")

    def where(index: int) -> str:
        return f"{path}, row {rows[index]}"

    def parsed(name: str, parse: Callable[[str], Any]) -> np.ndarray:
        return _parse_column(name, cells[name], parse, where)

    mark = DECIMAL_MARKS[decimal] if decimal else _decimal_mark(cells, separator, where)
    columns: dict[str, np.ndarray] = {
        "episode": parsed("episode", _filled),
        "reward": parsed("reward", lambda text: _number(_filled(text), mark)),
        "terminated": parsed("terminated", _flag),
    }
    if "" in cells["terminated"] and any(t and not _flag(t) for t in set(cells["terminated"])):
        parsed("terminated", _filled)  # A blank is false only where nothing else is.
    if "truncated" in cells:
        columns["truncated"] = parsed("truncated", _flag)
    if "action_prob" in cells:
        columns["action_prob"] = parsed("action_prob", lambda text: _number(text or "nan", mark))
    if not any(cells["action"]):  # a process with nothing to decide
        cells["action"] = ["0"] * len(rows)
    columns["action"] = parsed("action", _integer if _all_integers(cells["action"]) else _filled)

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
        columns[name] = parsed(name, _integer if integers else _filled)
    _require_one_spelling(cells, ("state", "next_state"), where)
    _require_one_spelling(cells, ("action",), where)
    return from_columns(columns, where)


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


def _find_header(path: Path, file: Iterator[str]) -> tuple[int, str, list[str]]:
    """The first line with the columns' names, below any title: its number, separator and names."""
    nearest: list[str] = []
    for number, line in enumerate(itertools.islice(file, HEADER_WITHIN_LINES), start=1):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []
            )
            names = [_column_name(cell) for cell in cells]
            if set(REQUIRED) <= set(names):
                for name in COLUMNS:
                    require(names.count(name) < 2, f"{path}, row {number}: two columns are {name}")
                return number, separator, names
            nearest = max(nearest, names, key=lambda names: len(set(names) & set(REQUIRED)))
    missing = [name for name in REQUIRED if name not in nearest]
    require(len(missing) < 4, f"{path} has no header row with the columns {', '.join(REQUIRED)}")
    others = [name for name in nearest if name not in COLUMNS]
    near = did_you_mean(missing[0], others).replace("Did you mean", "Should it be the one named")
    raise UserError(f"{path} lacks the column {' and '.join(missing)}.{near}")


def _column_name(cell: str) -> str:
    """'Next State', 'next-state' and 'nextState' are all next_state."""
    letters = re.sub(r"[\W_]+", "", cell).lower()
    return next((name for name in COLUMNS if name.replace("_", "") == letters), cell.strip())


def _read_rows(
    path: Path, file: Iterator[str], header_row: int, separator: str, header: list[str]
) -> tuple[list[int], dict[str, list[str]]]:
    """The number of each row that holds something, and each known column's cells."""
    while not header[-1]:
        header = header[:-1]
    places = {name: header.index(name) for name in COLUMNS if name in header}
    cells: dict[str, list[str]] = {name: [] for name in places}
    rows, number, needed = [], header_row, 1 + max(places[name] for name in REQUIRED)
    shared: dict[str, str] = {}  # one copy of each distinct text, where there are millions
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=False)
    try:
        for number, row in enumerate(reader, start=header_row + 1):
            row = [unicodedata.normalize("NFKC", cell).strip() for cell in row]
            if not any(row):
                continue
            if any(row[len(header) :]) or len(row) < needed:
                raise UserError(
                    f"{path}, row {number}: {len(row)} cells, where the header has {len(header)}"
                )
            row += [""] * (len(header) - len(row))
            rows.append(number)
            for name, place in places.items():
                cells[name].append(shared.setdefault(row[place], row[place]))
    except csv.Error as error:
        raise UserError(f"{path}, row {number + 1}: {error}: is a quote left open?") from None
    return rows, cells


def _parse_column(
    name: str, cells: list[str], parse: Callable[[str], Any], where: Where
) -> np.ndarray:
    values = {}
    for text in dict.fromkeys(cells):  # each distinct text once, in the file's order
        try:
            values[text] = parse(text)
        except ValueError as error:
            raise UserError(f"{where(cells.index(text))}: {name} {error}") from None
    return np.array([values[text] for text in cells])


def _require_one_spelling(cells: dict[str, list[str]], names: Sequence[str], where: Where) -> None:
    """'Left' beside 'left' may be a slip or a second label, and either guess changes the result."""
    spellings: dict[str, str] = {}
    for name in names:
        for text in dict.fromkeys(cells[name]):
            other = spellings.setdefault(text.casefold().rstrip(".") or text, text)
            if other != text:
                raise UserError(
                    f"{where(cells[name].index(text))}: {name} is {text!r}, and elsewhere "
                    f"{other!r}: spell them alike, or more differently"
                )


def _filled(text: str) -> str:
    require(text, "is empty")
    require("\n" not in text, "runs over several lines: is a quote left open?")
    require(len(text) <= LONGEST_CELL, f"is longer than {LONGEST_CELL} characters")
    return text


def _flag(text: str) -> bool:
    require(text.lower() in FLAGS, f"is {text!r}, not true, false, 1 or 0")
    return FLAGS[text.lower()]


def _all_integers(cells: list[str]) -> bool:
    return all(INTEGER.match(text) for text in set(cells) if text)


def _integer(text: str) -> int:
    if not (match := INTEGER.match(_filled(text))):
        raise ValueError(f"is {text!r}, where the others are integers")
    return int(match[0])


def _number(text: str, decimal: str) -> float:
    """Reads 1,234.5 or 1.234,5, per cent, and a typographic minus or an accountant's brackets."""
    plain = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", text).replace("\u2212", "-")
    plain = re.sub(r"^\(([\d.,]+)\)$", r"-\1", plain)
    plain, scale = (plain[:-1], 100) if plain.endswith("%") else (plain, 1)
    thousands = "," if decimal == "." else "."
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?", plain):
        plain = plain.replace(thousands, "")
    try:
        require(thousands not in plain, "")
        return float(plain.replace(decimal, ".")) / scale
    except ValueError:
        hint = f" (the decimal mark is '{decimal}')" if thousands in text else ""
        raise ValueError(f"is {text!r}, not a number{hint}") from None


def _decimal_mark(cells: dict[str, list[str]], separator: str, where: Where) -> str:
    """The mark of the first number that can be read only one way."""
    doubtful = None
    for name in ("reward", "action_prob"):
        for text in dict.fromkeys(cells.get(name, ())):
            if "." not in text and "," not in text:
                continue
            marks = [mark for mark in ".," if _is_number(text, mark)]
            if len(marks) == 1:
                return marks[0]
            # Between commas, 1.234 is what programs write.
            if len(marks) == 2 and ("," in text or separator != ","):
                doubtful = doubtful or (name, text)
    if doubtful:
        name, text = doubtful
        raise UserError(
            f"{where(cells[name].index(text))}: the mark in {name} {text} may be for decimals or "
            "for thousands: name the decimal mark with decimal=point or decimal=comma"
        )
    return "."


def _is_number(text: str, decimal: str) -> bool:
    try:
        _number(text, decimal)
    except ValueError:
        return False
    return True
