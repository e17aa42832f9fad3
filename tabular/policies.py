"""Policies as tables of probabilities, pi[s, a]. In Q, -inf marks an action that is not allowed."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dqn.common.errors import UserError, require
from tabular.mdp import SUM_TOLERANCE


def normalised(weights: np.ndarray) -> np.ndarray:
    """Probabilities in proportion to each state's weights; all 0 where a state has none."""
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)


def greedy_policy(Q: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
    """Equal shares for the best actions. `tolerance` is relative, for ties blurred by rounding."""
    best = greedy_values(Q)[..., None]
    return normalised(best - tolerance * abs(best) <= Q)


def greedy_values(Q: np.ndarray) -> np.ndarray:
    """V(s) = max_a Q(s, a), and 0 in a state with no action."""
    # NumPy reduces over the first axis many times faster than over a short last one.
    best = np.ascontiguousarray(np.moveaxis(Q, -1, 0)).max(axis=0)
    return np.where(best == -np.inf, 0.0, best)


def policy_values(Q: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """V(s) = sum_a pi(a | s) Q(s, a)."""
    return (policy * np.where(policy > 0, Q, 0.0)).sum(axis=-1)


def as_policy(
    table: ArrayLike | str | None,
    allowed: np.ndarray,
    key: str = "policy",
    needed: Any = True,
) -> np.ndarray:
    """A user's policy as (S, A) probabilities over the actions that `allowed` marks.

    `table` is None or "uniform", an action for each state, or each state's probabilities. Its
    states may be shaped like the observation space. It may leave out states that are not `needed`.
    """
    if table is None or (isinstance(table, str) and table == "uniform"):
        return normalised(allowed)
    n_states, n_actions = allowed.shape
    try:
        values = np.asarray(table, float)
    except (TypeError, ValueError):
        raise UserError(f"{key} must be 'uniform' or a table of numbers") from None
    if values.shape[-1:] == (n_actions,) and math.prod(values.shape[:-1]) == n_states:
        policy = values.reshape(n_states, n_actions)
    else:
        require(
            values.size == n_states,
            f"{key} has the shape {values.shape}: give an action for each of the {n_states} "
            f"states, or probabilities of the shape ({n_states}, {n_actions})",
        )
        policy = 1.0 * (values.reshape(-1, 1) == np.arange(n_actions))
        for state in np.flatnonzero(~policy.any(axis=1))[:1]:
            raise UserError(
                f"{key}: state {state} has action {values.flat[state]:g}, "
                f"and actions go from 0 to {n_actions - 1}"
            )

    needed = allowed.any(axis=1) & needed
    valid = (policy >= 0).all(axis=1) & (abs(policy.sum(axis=1) - 1) <= SUM_TOLERANCE)
    for state in np.flatnonzero(needed & ~valid)[:1]:
        raise UserError(f"{key}: state {state} has {policy[state]}, not probabilities summing to 1")
    for state, action in np.argwhere(needed[:, None] & (policy > 0) & ~allowed)[:1]:
        raise UserError(f"{key} takes action {action} in state {state}, where it is not available")
    usable = valid & ~((policy > 0) & ~allowed).any(axis=1)
    return normalised(np.where(usable[:, None], policy, allowed))


def require_coverage(behaviour: np.ndarray, target: np.ndarray) -> None:
    """Off-policy learning needs b(a | s) > 0 wherever pi(a | s) > 0."""
    for state, action in np.argwhere((target > 0) & (behaviour == 0))[:1]:
        raise UserError(
            f"the behaviour policy does not cover the target: it never takes action {action} in "
            f"state {state}, and the target policy may"
        )
