"""Dynamic programming on a known MDP (Sutton and Barto, chapter 4)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph, linalg

from dqn.common.errors import UserError, require_range
from tabular.mdp import MAX_TABLE_SIZE, MDP
from tabular.policies import as_policy, greedy_policy, greedy_values, policy_values

SETTLED = 1e-13  # a sweep that changes the values by less, relative to the largest, is the last
TIED = 1e-10  # action values that differ by less, relatively, are equal
MAX_SWEEPS = 400_000


class NeverEnds(UserError):
    """At gamma 1, a policy that may go on for ever has no value."""


@dataclass(frozen=True)
class Solution:
    """With a horizon, each table has a first axis more, for the steps taken so far."""

    V: np.ndarray  # (S,)
    Q: np.ndarray  # (S, A)
    policy: np.ndarray  # (S, A) probabilities
    start_value: float  # the expected return of an episode
    iterations: int


def backup(mdp: MDP, V: np.ndarray, gamma: float) -> np.ndarray:
    """Q(s, a) = r(s, a) + gamma sum_s' p(s' | s, a) V(s')."""
    future = (mdp.transitions @ V).reshape(mdp.n_states, mdp.n_actions)
    return np.where(mdp.allowed, mdp.expected_reward + gamma * future, -np.inf)


def policy_evaluation(
    mdp: MDP, gamma: float, policy: ArrayLike | None = None, horizon: int | None = None
) -> Solution:
    """Solve V = r_pi + gamma P_pi V, for the uniform policy unless one is given."""
    _check(mdp, gamma, horizon)
    table = _policy_for(mdp, policy)
    if horizon is not None:
        table = np.broadcast_to(table, (horizon, *table.shape))
    return _solution(mdp, _evaluate(mdp, gamma, table), table, iterations=1)


def value_iteration(mdp: MDP, gamma: float, horizon: int | None = None) -> Solution:
    """Repeat Q(s, a) <- r(s, a) + gamma sum_s' p(s' | s, a) max_a' Q(s', a')."""
    _check(mdp, gamma, horizon)
    if horizon is not None:
        Q = _backward_induction(mdp, gamma, horizon, lambda Q, _: greedy_values(Q))
        return _solution(mdp, Q, greedy_policy(Q, TIED), iterations=horizon)
    if gamma == 1:
        require_end(mdp, _policy_for(mdp, None), "every policy")
    V, sweeps = sweep_until_settled(lambda V: greedy_values(backup(mdp, V, gamma)), mdp.n_states)
    Q = backup(mdp, V, gamma)
    policy = greedy_policy(Q, TIED)
    if gamma == 1:
        require_end(mdp, policy, "the best policy")
    return _solution(mdp, Q, policy, sweeps)


def policy_iteration(mdp: MDP, gamma: float, horizon: int | None = None) -> Solution:
    """Evaluate the policy and make it greedy, until no state gains."""
    _check(mdp, gamma, horizon)
    # The uniform policy ends its episodes if any policy does, so it is a safe start at gamma 1.
    uniform = policy_evaluation(mdp, gamma, horizon=horizon)
    policy, Q, iterations = uniform.policy, uniform.Q, 1
    while True:
        gain = greedy_values(Q) - policy_values(Q, policy)
        # Only a real gain changes the policy: rounding would swap tied actions for ever.
        improvable = gain > TIED * abs(greedy_values(Q)).max()
        if not improvable.any():
            return _solution(mdp, Q, greedy_policy(Q, TIED), iterations)
        policy = np.where(improvable[..., None], greedy_policy(Q, TIED), policy)
        Q = _evaluate(mdp, gamma, policy)
        iterations += 1


def start_value(mdp: MDP, gamma: float, policy: ArrayLike | None = None) -> float:
    """A policy's expected return."""
    return evaluate_where_reached(mdp, gamma, policy).start_value


def evaluate_where_reached(mdp: MDP, gamma: float, policy: ArrayLike | None) -> Solution:
    """Policy evaluation that counts states as 0 if the policy never gets there, and so does not
    mind if it would loop in them.
    """
    _check(mdp, gamma, None)
    table = _policy_for(mdp, policy)
    table *= reachable(mdp, table)[:, None]
    return _solution(mdp, _evaluate(mdp, gamma, table), table, iterations=1)


def reachable(mdp: MDP, policy: np.ndarray | None = None) -> np.ndarray:
    """(S,): the states in which `policy`, or any policy, may have to act."""
    return _spread(_chain(mdp, mdp.allowed if policy is None else policy), mdp.start > 0)


def require_end(mdp: MDP, policy: np.ndarray, whose: str, labels: np.ndarray | None = None) -> None:
    """Refuse a policy under which some state has no path to the end of the episode."""
    may_end_now = (policy_values(mdp.end_probability, policy) > 0) | ~policy.any(axis=1)
    for state in np.flatnonzero(~_spread(_chain(mdp, policy).T, may_end_now))[:1]:
        raise NeverEnds(
            f"at gamma 1 episodes must end, but under {whose} an episode never ends from state "
            f"{state if labels is None else labels[state]}: lower gamma"
        )


def sweep_until_settled(
    sweep: Callable[[np.ndarray], np.ndarray], n_states: int
) -> tuple[np.ndarray, int]:
    """The fixed point of V <- sweep(V), from 0, and the number of sweeps that it took."""
    V = np.zeros(n_states)
    for sweeps in range(1, MAX_SWEEPS + 1):
        V, before = sweep(V), V
        change = abs(V - before).max()
        if change <= SETTLED * abs(V).max():
            return V, sweeps
    raise UserError(
        f"the values still change by {change:.3g} after {MAX_SWEEPS:,} sweeps. At gamma 1 a loop "
        "that pays for ever does this: lower gamma. Just below 1, use method=policy_iteration"
    )


def _evaluate(mdp: MDP, gamma: float, policy: np.ndarray) -> np.ndarray:
    """Q of a policy of the shape (S, A), or (horizon, S, A)."""
    if policy.ndim == 3:
        return _backward_induction(
            mdp, gamma, len(policy), lambda Q, t: policy_values(Q, policy[t])
        )
    if gamma == 1:
        require_end(mdp, policy, "the policy")
    equations = sparse.eye_array(mdp.n_states) - gamma * _chain(mdp, policy)
    return backup(mdp, _solve(equations, policy_values(mdp.expected_reward, policy)), gamma)


def _backward_induction(
    mdp: MDP, gamma: float, horizon: int, state_values: Callable[[np.ndarray, int], np.ndarray]
) -> np.ndarray:
    Q = np.empty((horizon, mdp.n_states, mdp.n_actions))
    V = np.zeros(mdp.n_states)
    for t in reversed(range(horizon)):
        Q[t] = backup(mdp, V, gamma)
        V = state_values(Q[t], t)
    return Q


def _solve(matrix: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    # Factorising fills the matrix in where states mix quickly, and there iteration is quick.
    # Where iteration stalls (corridors, grids), the factors stay sparse.
    if len(right) > 1000:
        with np.errstate(all="ignore"):
            answer, _ = linalg.bicgstab(matrix, right, rtol=1e-14, maxiter=200)
        if abs(matrix @ answer - right).max() <= SETTLED * abs(answer).max():
            return answer
    return linalg.spsolve(matrix.tocsc(), right)


def _chain(mdp: MDP, policy: np.ndarray) -> sparse.csr_array:
    """P_pi(s, s') = sum_a pi(a | s) p(s' | s, a)."""
    pairs = np.flatnonzero(policy)
    choice = sparse.csr_array(
        (1.0 * policy.flat[pairs], (pairs // mdp.n_actions, pairs)), (mdp.n_states, policy.size)
    )
    return choice @ mdp.transitions


def _spread(edges: sparse.csr_array, sources: np.ndarray) -> np.ndarray:
    """The states that some path leads to from any of the `sources`."""
    hops = csgraph.dijkstra(edges, indices=np.flatnonzero(sources), unweighted=True, min_only=True)
    return np.isfinite(hops)


def _policy_for(mdp: MDP, policy: ArrayLike | None) -> np.ndarray:
    """A policy is given over what the agent sees, and needed over the states."""
    return as_policy(policy, mdp.allowed[: mdp.n_observations])[mdp.observation]


def _solution(mdp: MDP, Q: np.ndarray, policy: np.ndarray, iterations: int) -> Solution:
    V = policy_values(Q, policy)
    return Solution(V, Q, policy, float(mdp.start @ (V if V.ndim == 1 else V[0])), iterations)


def _check(mdp: MDP, gamma: float, horizon: int | None) -> None:
    require_range("gamma", gamma, 0, 1)
    require_range("horizon", horizon, 1, MAX_TABLE_SIZE // mdp.allowed.size)
