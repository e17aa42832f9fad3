"""Errors that the user can put right, and the checks that raise them."""

import difflib
from collections.abc import Collection


class UserError(ValueError):
    """Bad input. The commands print it as one line, with no traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_range(
    key: str, value: float | None, low: float, high: float | None = None, *, above: bool = False
) -> None:
    """Refuse a value outside [low, high], or (low, high] with `above`. None means not set."""
    if value is None:
        return
    wanted = f"above {low}" if above else f"at least {low}"
    fits = value > low if above else value >= low
    if high is None:
        require(fits and value != float("inf"), f"{key} must be {wanted}, not {value}")
    else:
        require(fits and value <= high, f"{key} must be {wanted} and at most {high}, not {value}")


def require_choice(key: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(
            f"{key} must be one of {', '.join(choices)}, not '{value}'."
            + did_you_mean(value, choices)
        )


def did_you_mean(word: str, known: Collection[str]) -> str:
    """A sentence that suggests the nearest known word, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[near[0]]}?" if near else ""
