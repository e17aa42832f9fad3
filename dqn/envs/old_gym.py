"""Recognises an environment that was written for the old Gym interface."""

import re
import traceback

import gymnasium as gym

from dqn.common.errors import UserError

_STEP = (
    "step() returns four values, as in the old Gym interface: Gymnasium's returns "
    "(observation, reward, terminated, truncated, info)"
)
_RESET = (
    "reset() follows the old Gym interface: Gymnasium's takes seed= and options=, "
    "and returns (observation, info)"
)


def require_new_reset(env: gym.Env) -> None:
    try:
        result = env.reset(seed=0)
    except (TypeError, ValueError) as error:
        takes_no_seed = re.search(r"reset\(\) got an unexpected .* '(seed|options)'", str(error))
        if takes_no_seed or _failed_to_unpack(error, "reset("):
            raise UserError(_RESET) from error
        raise
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict)):
        raise UserError(_RESET)


def explain_step(error: Exception) -> None:
    """Raise in place of `error` if it came from unpacking an old step, here or in a wrapper."""
    if "(expected 5, got 4)" in str(error) and _failed_to_unpack(error, "step("):
        raise UserError(_STEP) from error


def _failed_to_unpack(error: Exception, call: str) -> bool:
    line = traceback.extract_tb(error.__traceback__)[-1].line
    return "unpack" in str(error) and call in (line or "")
