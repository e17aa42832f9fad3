"""The one reader of users' CSV files, which takes them as spreadsheets and people save them.

sheet = read_sheet("reference.csv", required=("env", "low", "high"))
envs = sheet.keys("env")
low, high = sheet.numbers("low", "high")
"""

import csv
import itertools
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dqn.common.errors import UserError, did_you_mean, require
from dqn.common.files import read_errors

DECIMAL_MARKS = {"point": ".", "comma": ","}
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100
LONGEST_CELL = 200
_SETTLE_THE_MARK = "write the numbers without thousands separators, or add a decimal place"


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: dict[str, list[str]]  # of each wanted column that the file has, row by row
    rows: list[int]  # their numbers, as a spreadsheet shows them
    separator: str
    last_cell: str | None  # the column that the file stops in, if its last line has no end

    def where(self, index: int) -> str:
        """The file and the row, to begin an error."""
        return f"{self.path}, row {self.rows[index]}"

    def parsed(self, name: str, parse: Callable[[str], Any]) -> np.ndarray:
        """A column through `parse`, whose ValueError goes on from the name: 'is empty'."""
        cells, values = self.cells[name], {}
        for text in dict.fromkeys(cells):  # each distinct text once, in the file's order
            try:
                values[text] = parse(text)
            except ValueError as error:
                raise UserError(f"{self.where(cells.index(text))}: {name} {error}") from None
        return np.array([values[text] for text in cells])

    def keys(self, name: str) -> list[str]:
        """A column that names each row, so that no cell is empty or repeated."""
        first: dict[str, int] = {}
        for index, key in enumerate(self.parsed(name, filled).tolist()):
            if first.setdefault(key, index) != index:
                earlier = self.rows[first[key]]
                raise UserError(f"{self.where(index)}: {name} {key} is also in row {earlier}")
        return list(first)

    def numbers(self, *names: str) -> list[np.ndarray]:
        """Columns of finite numbers. Ask for all at once: one can settle another's decimal mark."""
        mark = self.decimal_mark(names)
        return [self.parsed(name, partial(finite_number, decimal=mark)) for name in names]

    def decimal_mark(self, names: Iterable[str], advice: str = _SETTLE_THE_MARK) -> str:
        """The mark of the first number in these columns that can be read only one way."""
        doubtful = None
        for name in names:
            for text in dict.fromkeys(self.cells.get(name, ())):
                if "." not in text and "," not in text:
                    continue
                marks = [mark for mark in ".," if _is_number(text, mark)]
                if len(marks) == 1:
                    return marks[0]
                # Between commas, 1.234 is what programs write.
                if len(marks) == 2 and ("," in text or self.separator != ","):
                    doubtful = doubtful or (name, text)
        if doubtful:
            name, text = doubtful
            raise UserError(
                f"{self.where(self.cells[name].index(text))}: the mark in {name} {text} may be for "
                f"decimals or for thousands: {advice}"
            )
        return "."


def read_sheet(
    path: str | os.PathLike, required: Sequence[str], optional: Sequence[str] = ()
) -> Sheet:
    """The named columns, in any order and letter case, below any titles. Others are left out."""
    path = Path(path).expanduser()
    with read_errors(path), path.open(encoding="utf-8-sig", newline="") as file:
        return _read_rows(path, file, _find_header(path, file, required, optional))


def filled(text: str) -> str:
    require(text, "is empty")
    require("\n" not in text, "runs over several lines: is a quote left open?")
    require(len(text) <= LONGEST_CELL, f"is longer than {LONGEST_CELL} characters")
    return text


def finite_number(text: str, decimal: str) -> float:
    value = number(filled(text), decimal)
    require(math.isfinite(value), f"is {text}, not a finite number")
    return value


def number(text: str, decimal: str) -> float:
    """Reads 1,234.5 or 1.234,5, per cent, a typographic minus, and an accountant's (5) or 5-."""
    plain = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", text).replace("\u2212", "-")
    plain = re.sub(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", r"-\1\2", plain)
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


def _is_number(text: str, decimal: str) -> bool:
    try:
        number(text, decimal)
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class _Header:
    row: int
    separator: str
    cells: list[str]  # as written
    places: dict[str, int]  # of the wanted columns
    fewest_cells: int  # that a row needs, to reach every required column


def _find_header(
    path: Path, file: Iterator[str], required: Sequence[str], optional: Sequence[str]
) -> _Header:
    """The first line with the columns' names."""
    wanted = {_letters(name): name for name in (*required, *optional)}
    nearest: list[str] = []
    for row, line in enumerate(itertools.islice(file, HEADER_WITHIN_LINES), start=1):
        for separator in SEPARATORS:
            reader = csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
            cells = next(reader, [])
            names = [wanted.get(_letters(cell), cell.strip()) for cell in cells]
            if set(required) <= set(names):
                places = {name: names.index(name) for name in wanted.values() if name in names}
                for name in places:
                    require(names.count(name) < 2, f"{path}, row {row}: two columns are {name}")
                return _Header(row, separator, cells, places, 1 + max(map(names.index, required)))
            nearest = max(nearest, names, key=lambda names: len(set(names) & set(required)))
    missing = [name for name in required if name not in nearest]
    require(
        2 * len(missing) <= len(required),
        f"{path} has no header row with the columns {', '.join(required)}",
    )
    others = [name for name in nearest if name not in wanted.values()]
    near = did_you_mean(missing[0], others).replace("Did you mean", "Should it be the one named")
    raise UserError(f"{path} lacks the column {' and '.join(missing)}.{near}")


def _letters(name: str) -> str:
    """'Next State', 'next-state' and 'nextState' all name the column next_state."""
    return re.sub(r"[\W_]+", "", tidy(name)).lower()


def _read_rows(path: Path, file: Iterator[str], header: _Header) -> Sheet:
    last_line = ""

    def lines() -> Iterator[str]:
        nonlocal last_line
        for last_line in file:  # noqa: UP028 (the last is wanted afterwards)
            yield last_line

    width = 1 + max(place for place, cell in enumerate(header.cells) if cell.strip())
    columns: dict[int, list[str]] = {place: [] for place in header.places.values()}
    rows: list[int] = []
    at, row, tidied = header.row, list[str](), _Tidied()
    reader = csv.reader(lines(), delimiter=header.separator, skipinitialspace=True)
    try:
        for at, row in enumerate(reader, start=header.row + 1):
            # The header comes again where files were joined.
            if not any(map(tidied.__getitem__, row)) or row == header.cells:
                continue
            if len(row) == 1 and row[0].startswith("```"):  # pasted from Markdown
                continue
            if len(row) < header.fewest_cells or any(map(tidied.__getitem__, row[width:])):
                raise UserError(f"{path}, row {at}: {len(row)} cells, where the header has {width}")
            rows.append(at)
            for place, column in columns.items():
                column.append(tidied[row[place]] if place < len(row) else "")
    except csv.Error as error:
        raise UserError(f"{path}, row {at + 1}: {error}: is a quote left open?") from None
    require(rows, f"{path} has no rows below its header")

    cells = {name: columns[place] for name, place in header.places.items()}
    stops_at = len(row) - 1 if rows[-1] == at and last_line[-1] not in "\r\n" else None
    last_cell = next((name for name, place in header.places.items() if place == stops_at), None)
    return Sheet(path, cells, rows, header.separator, last_cell)


class _Tidied(dict[str, str]):
    """Tidies each distinct text once, and keeps one copy of it, where there are millions."""

    def __missing__(self, text: str) -> str:
        self[text] = tidy(text)
        return self[text]


def tidy(text: str) -> str:
    """Text that looks the same becomes the same. What looks different, as x² and x2, stays so."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", "".join(map(_plain_character, text)))
    return text.strip()


def _plain_character(character: str) -> str:
    if character in "\u00ad\u200b\u200e\u200f\u2060\ufeff":  # invisible
        return ""
    if unicodedata.category(character) == "Zs":
        return " "
    is_wide = unicodedata.decomposition(character).startswith("<wide>")
    return unicodedata.normalize("NFKC", character) if is_wide else character
