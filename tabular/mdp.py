"""A finite Markov decision process, stored as a list of outcomes so that it can be large."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dqn.common.errors import UserError, require

MAX_TABLE_SIZE = 50_000_000  # states times actions
SUM_TOLERANCE = 1e-6  # wide enough for probabilities that were once float32

OUTCOME = np.dtype(
    [
        ("state", np.int64),
        ("action", np.int64),
        ("probability", np.float64),
        ("next_state", np.int64),
        ("reward", np.float64),
        ("terminated", np.bool_),
        ("reward_std", np.float64),  # of Gaussian noise on the reward
    ],
    align=True,
)


@dataclass(frozen=True, eq=False)
class MDP:
    """Build one with `from_arrays` or `from_outcomes`.

    An action with no outcomes in a state is not allowed there. A state with no action is worth 0.
    """

    n_states: int
    n_actions: int
    outcomes: np.ndarray  # of OUTCOME, ordered by state and then action
    start: np.ndarray  # (S,) the distribution of an episode's first state
    observation: np.ndarray  # (S,) what the agent sees in each state

    @classmethod
    def from_outcomes(
        cls,
        n_states: int,
        n_actions: int,
        outcomes: Iterable[tuple[Any, ...]] | np.ndarray,
        start: ArrayLike,
        looks_like: Iterable[int] = (),
    ) -> "MDP":
        """Each outcome is (state, action, probability, next state, reward, terminated[, std]).

        `start` is a state or a distribution. With `looks_like`, the last states are hidden: in
        each, the agent sees the earlier state that is listed for it.
        """
        require_table_fits(n_states, n_actions)
        if not isinstance(outcomes, np.ndarray):
            outcomes = np.array([(*row, 0.0)[:7] for row in outcomes], OUTCOME)
        _check(outcomes, n_states, n_actions)
        outcomes = outcomes[outcomes["probability"] > 0]
        pair = outcomes["state"] * n_actions + outcomes["action"]
        totals = np.bincount(pair, outcomes["probability"])[pair]
        for row in np.flatnonzero(abs(totals - 1) > SUM_TOLERANCE)[:1]:
            raise UserError(f"{_where(outcomes[row])}: probabilities sum to {totals[row]:g}, not 1")
        outcomes["probability"] /= totals

        aliases = np.array(list(looks_like), np.int64)
        visible = np.arange(n_states - len(aliases))
        require(np.isin(aliases, visible).all(), "looks_like must name states that are not hidden")
        return cls(
            n_states,
            n_actions,
            outcomes[np.argsort(pair, kind="stable")],
            _start_distribution(start, n_states),
            np.concatenate([visible, aliases]),
        )

    @classmethod
    def from_arrays(
        cls, P: Any, R: ArrayLike, start: ArrayLike | None = None, terminal: ArrayLike = ()
    ) -> "MDP":
        """P[s, a, s'] is a probability; a SciPy sparse P has a row for each (s, a).

        R is R[s, a] or R[s, a, s']. Entering a `terminal` state (indices, or a Boolean mask) ends
        the episode, as does entering a state that only loops to itself with no reward. Episodes
        start in any other state with equal probability, unless `start` says otherwise.
        """
        if not sparse.issparse(P):
            P = np.asarray(P, float)
            require(
                P.ndim == 3 and P.size and P.shape[0] == P.shape[2],
                f"P must have the shape (states, actions, states), not {P.shape}",
            )
            P = P.reshape(-1, len(P))
        P = sparse.coo_array(P)
        n_states = P.shape[1]
        n_actions, left_over = divmod(P.shape[0], n_states)
        require(not left_over, f"a sparse P must be (states * actions, states), not {P.shape}")
        rewards = np.asarray(R, float)
        pairs, triples = (n_states, n_actions), (n_states, n_actions, n_states)
        require(
            rewards.shape in (pairs, triples),
            f"R must have the shape {pairs} or {triples}, not {rewards.shape}",
        )

        outcomes = np.zeros(P.nnz, OUTCOME)
        state, action = np.divmod(P.row, n_actions)
        outcomes["state"], outcomes["action"], outcomes["next_state"] = state, action, P.col
        outcomes["probability"] = P.data
        outcomes["reward"] = rewards[(state, action, P.col)[: rewards.ndim]]

        does_something = (P.col != state) | (outcomes["reward"] != 0)
        ends = np.bincount(state[does_something], minlength=n_states) == 0
        try:
            ends[np.asarray(terminal) if np.size(terminal) else []] = True
        except IndexError:
            raise UserError(f"terminal must be states below {n_states}, or a mask") from None
        outcomes["terminated"] = ends[P.col]
        resting = [
            (s, a, 1.0, s, 0.0, True, 0.0) for s in np.flatnonzero(ends) for a in range(n_actions)
        ]
        if start is None:
            require(not ends.all(), "every state of the MDP is terminal")
            start = ~ends / np.sum(~ends)
        outcomes = np.concatenate([outcomes[~ends[state]], np.array(resting, OUTCOME)])
        return cls.from_outcomes(n_states, n_actions, outcomes, start)

    @property
    def n_observations(self) -> int:
        return int(self.observation.max()) + 1

    @cached_property
    def pair(self) -> np.ndarray:
        """Each outcome's state and action as one index, s * A + a."""
        return self.outcomes["state"] * self.n_actions + self.outcomes["action"]

    @cached_property
    def first_outcome(self) -> np.ndarray:
        """Pair i has the outcomes from first_outcome[i] up to first_outcome[i + 1]."""
        return np.searchsorted(self.pair, np.arange(self.n_states * self.n_actions + 1))

    @cached_property
    def allowed(self) -> np.ndarray:
        """(S, A): whether the state offers the action."""
        return np.diff(self.first_outcome).reshape(self.n_states, self.n_actions) > 0

    @cached_property
    def expected_reward(self) -> np.ndarray:
        """(S, A): r(s, a)."""
        return self._mean(self.outcomes["reward"])

    @cached_property
    def end_probability(self) -> np.ndarray:
        """(S, A): the chance that the step ends the episode."""
        return self._mean(self.outcomes["terminated"])

    @cached_property
    def transitions(self) -> sparse.csr_array:
        """(S * A, S): p(s' | s, a) without the outcomes that terminate, after which all is 0."""
        going_on = ~self.outcomes["terminated"]
        outcomes = self.outcomes[going_on]
        return sparse.csr_array(
            (outcomes["probability"], (self.pair[going_on], outcomes["next_state"])),
            shape=(self.n_states * self.n_actions, self.n_states),
        )

    def _mean(self, values: np.ndarray) -> np.ndarray:
        weighted = self.outcomes["probability"] * values
        sums = np.bincount(self.pair, weighted, self.n_states * self.n_actions)
        return sums.reshape(self.n_states, self.n_actions)


def require_table_fits(n_states: int, n_actions: int) -> None:
    require(
        n_states * n_actions <= MAX_TABLE_SIZE,
        f"{n_states:,} states and {n_actions:,} actions are too many for a table: "
        f"the limit is {MAX_TABLE_SIZE:,} entries",
    )


def _check(outcomes: np.ndarray, n_states: int, n_actions: int) -> None:
    for field, limit in (("state", n_states), ("action", n_actions), ("next_state", n_states)):
        for outcome in outcomes[(outcomes[field] < 0) | (outcomes[field] >= limit)][:1]:
            raise UserError(f"{_where(outcome)}: {field} must be from 0 to {limit - 1}")
    for outcome in outcomes[~(outcomes["probability"] >= 0)][:1]:
        raise UserError(f"{_where(outcome)}: {outcome['probability']} is not a probability")
    for outcome in outcomes[~np.isfinite(outcomes["reward"])][:1]:
        raise UserError(f"{_where(outcome)}: the reward is {outcome['reward']}")


def _where(outcome: np.void) -> str:
    return f"state {outcome['state']}, action {outcome['action']}"


def _start_distribution(start: ArrayLike, n_states: int) -> np.ndarray:
    chances = np.asarray(start, float)
    if chances.ndim == 0:
        chances = 1.0 * (np.arange(n_states) == chances)
    require(
        chances.shape == (n_states,)
        and (chances >= 0).all()
        and abs(chances.sum() - 1) <= SUM_TOLERANCE,
        f"start must be a state below {n_states}, or {n_states} probabilities that sum to 1",
    )
    return chances / chances.sum()
