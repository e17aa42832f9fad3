"""Finds the search that a run belongs to, from the folders above it."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from dqn.common import runs
from dqn.common.errors import UserError
from dqn.common.files import read_text
from dqn.common.sweeps import RERUN, SEARCH_FILE, SEARCH_FORMAT
from dqn.report.designs import suits_log_scale


class Trial(NamedTuple):
    search: Path  # the sweep's folder
    name: str  # trial-N, or RERUN


def trial_of(run: Path) -> Trial | None:
    """A run lies in `trial-N/` or `best/`, or below it in a folder for its agent or environment."""
    run = run.absolute()
    for folder in (run, *run.parents[:3]):
        if folder.name == RERUN or re.fullmatch(r"trial-\d+", folder.name):
            described = [each for each in folder.parents[:2] if (each / SEARCH_FILE).is_file()]
            return Trial(described[0] if described else folder.parent, folder.name)
    return None


def read_space(search: Path) -> dict[str, bool] | None:
    """For each searched key, whether it was drawn on a log scale. None if nothing says."""
    path = search / SEARCH_FILE
    if not path.is_file():
        return None
    try:
        content = json.loads(read_text(path))
        runs.require_format(path, content["format"], SEARCH_FORMAT)
        return {key: _is_log(drawn) for key, drawn in content["space"].items()}
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged: without it, the report goes by the trials") from None


def _is_log(drawn: dict) -> bool:
    if "choices" not in drawn:
        return bool(drawn.get("log"))
    numbers = [each for each in drawn["choices"] if isinstance(each, int | float)]
    return len(numbers) > 2 and min(numbers) > 0 and suits_log_scale(numbers)
