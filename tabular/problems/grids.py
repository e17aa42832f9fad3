"""Gridworlds drawn as text."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from dqn.common.errors import UserError, require, require_range
from dqn.common.spreadsheets import tidy
from tabular.mdp import MDP
from tabular.problems.envs import Layout, MDPEnv

ARROWS = "↑→↓←"
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
CELLS = {"S": "start", "G": "goal", "H": "hole", "C": "cliff", "#": "wall", ".": "floor"}


def gridworld(
    text: str,
    step_reward: float = -1.0,
    goal_reward: float = -1.0,
    fall_reward: float = -100.0,
    slip: float = 0.0,
    wind: Sequence[int] | None = None,
    gamma: float | None = None,
) -> MDPEnv:
    """A line for each row, and a character from CELLS for each cell (F is floor too).

    A move pays by the cell that it enters. A goal or a hole ends the episode; a cliff sends the
    agent back to a start. With probability `slip` a move goes to one side instead. `wind` says
    how many cells each column blows the agent upwards.
    """
    rows = _parse(text)
    height, width = len(rows), len(rows[0])
    cells = "".join(rows)
    starts = [state for state, cell in enumerate(cells) if cell == "S"]
    require(starts, "the grid has no start: mark one with S")
    require_range("slip", slip, 0, 1)
    gusts = [0] * width if wind is None else list(wind)
    require(len(gusts) == width and min(gusts) >= 0, f"wind needs {width} numbers, 0 or more")

    def moved(state: int, direction: int) -> int:
        row, column = divmod(state, width)
        row, column = row + MOVES[direction][0], column + MOVES[direction][1]
        inside = 0 <= row < height and 0 <= column < width
        return row * width + column if inside and rows[row][column] != "#" else state

    def outcomes(state: int, action: int) -> Iterator[tuple[float, int, float, bool]]:
        if cells[state] in "GHC#":  # never acted in
            yield 1.0, state, 0.0, True
            return
        for turn, chance in ((0, 1 - slip), (1, slip / 2), (-1, slip / 2))[: 3 if slip else 1]:
            after = state
            for _ in range(gusts[state % width]):
                after = moved(after, ARROWS.index("↑"))
            after = moved(after, (action + turn) % 4)
            if cells[after] == "C":
                yield from ((chance / len(starts), start, fall_reward, False) for start in starts)
            else:
                reward = {"G": goal_reward, "H": fall_reward}.get(cells[after], step_reward)
                yield chance, after, reward, cells[after] in "GH"

    mdp = MDP.from_outcomes(
        len(cells),
        len(MOVES),
        ((s, a, *row) for s in range(len(cells)) for a in range(4) for row in outcomes(s, a)),
        start=np.bincount(starts, minlength=len(cells)) / len(starts),
    )
    return MDPEnv(mdp, Layout(rows, ARROWS), gamma)


def _parse(text: str) -> tuple[str, ...]:
    rows: list[str] = []
    for number, line in enumerate(text.splitlines(), start=1):
        row = re.sub(r"[\s,;|]", "", tidy(line)).upper().replace("F", ".")
        if not row:
            continue
        for cell in sorted(set(row) - set(CELLS))[:1]:
            known = ", ".join(f"{key} ({name})" for key, name in CELLS.items())
            raise UserError(f"line {number} of the grid has '{cell}': cells are {known}")
        if rows and len(row) != len(rows[0]):
            raise UserError(
                f"line {number} of the grid has {len(row)} cells, and the first has {len(rows[0])}"
            )
        rows.append(row)
    require(rows, "the grid is empty")
    return tuple(rows)
