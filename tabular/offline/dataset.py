"""A fixed set of trajectories, and the MDP that makes it most likely."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dqn.common.errors import UserError, require
from tabular.mdp import MDP, OUTCOME, require_table_fits
from tabular.online.agent import TRANSITION
from tabular.problems.spaces import Numbering

REQUIRED = ("episode", "state", "reward", "next_state", "terminated")
OPTIONAL = ("action", "truncated", "action_prob")
LARGEST_INDEX = 1_000_000  # integers above it, or below 0, are labels rather than table rows

Where = Callable[[int], str]  # names the row with this index, for an error


@dataclass(frozen=True, eq=False)
class Dataset:
    transitions: np.ndarray  # of TRANSITION, episode by episode. An unknown action_prob is NaN.
    n_states: int
    n_actions: int
    states: np.ndarray | None = None  # the labels, where the data has labels
    actions: np.ndarray | None = None
    has_actions: bool = True  # False for a process with nothing to decide: every action is 0
    notes: tuple[str, ...] = field(default=(), compare=False)  # on signs that some of it is missing

    @classmethod
    def from_arrays(cls, **columns: ArrayLike) -> "Dataset":
        """The CSV's columns, by name. States and actions are integers or labels."""
        return from_columns(columns, lambda index: f"dataset, index {index}")

    @cached_property
    def ends(self) -> np.ndarray:
        """Whether each transition is the last of its episode."""
        return self.transitions["terminated"] | self.transitions["truncated"]

    @cached_property
    def last_step(self) -> np.ndarray:
        """For each transition, the index of its episode's last."""
        return np.flatnonzero(self.ends)[self.ends.cumsum() - self.ends]

    @cached_property
    def pair(self) -> np.ndarray:
        """Each transition's state and action as one index, s * A + a."""
        return self.transitions["state"] * np.int64(self.n_actions) + self.transitions["action"]

    @cached_property
    def counts(self) -> np.ndarray:
        """(S, A): how often each action is taken in each state."""
        counts = np.bincount(self.pair, minlength=self.n_states * self.n_actions)
        return counts.reshape(self.n_states, self.n_actions)

    @cached_property
    def visited(self) -> np.ndarray:
        """(S,): the states in which the data acts."""
        return self.counts.sum(axis=1) > 0

    def complete_episodes(self) -> "Dataset":
        terminated = self.transitions["terminated"][self.last_step]
        return replace(self, transitions=self.transitions[terminated])

    def maximum_likelihood_mdp(self) -> MDP:
        """p(s' | s, a) is the share of the tries of (s, a) that led to s', at their mean reward."""
        steps = self.transitions
        key = 2 * (self.pair * self.n_states + steps["next_state"]) + steps["terminated"]
        _, example, outcome, count = np.unique_all(key)
        outcomes = np.zeros(len(example), OUTCOME)
        for name in ("state", "action", "next_state", "terminated"):
            outcomes[name] = steps[name][example]
        outcomes["probability"] = count / self.counts.flat[self.pair[example]]
        outcomes["reward"] = np.bincount(outcome, steps["reward"]) / count
        starts = np.bincount(steps["state"][np.roll(self.ends, 1)], minlength=self.n_states)
        return MDP.from_outcomes(self.n_states, self.n_actions, outcomes, starts / starts.sum())

    def numbered_as(self, states: Numbering, actions: Numbering) -> "Dataset":
        """The same data, indexed as an environment's tables are."""
        steps = self.transitions.copy()
        for name, labels, space in (
            ("state", self.states, states),
            ("next_state", self.states, states),
            ("action", self.actions, actions),
        ):
            values = steps[name].astype(np.int64) if labels is None else labels[steps[name]]
            wanted = f"integers from {space.start} to {space.start + space.size - 1}"
            require(values.dtype.kind == "i", f"with env=, the dataset's {name}s must be {wanted}")
            for value in values[(values < space.start) | (values >= space.start + space.size)][:1]:
                raise UserError(f"the dataset has {name} {value}, and the environment {wanted}")
            steps[name] = values - space.start
        return Dataset(steps, states.size, actions.size)


def from_columns(given: Mapping[str, Any], where: Where) -> Dataset:
    for name in set(given) - {*REQUIRED, *OPTIONAL}:
        raise UserError(f"a dataset has no column '{name}', only {', '.join(REQUIRED + OPTIONAL)}")
    for name in REQUIRED:
        require(name in given, f"the dataset lacks the column '{name}'")
    columns = {name: np.asarray(values) for name, values in given.items() if values is not None}
    shapes = {values.shape for values in columns.values()}
    require(
        len(shapes) == 1 and columns["state"].ndim == 1 and columns["state"].size,
        f"a dataset's columns must be one-dimensional, not empty, and equally long: {shapes}",
    )

    has_actions = "action" in columns and not _is_blank(columns["action"]).all()
    if not has_actions:
        columns["action"] = np.zeros(len(columns["state"]), int)

    def refuse(bad: np.ndarray, name: str, cause: str) -> None:
        for index in np.flatnonzero(bad)[:1]:
            raise UserError(f"{where(index)}: {name} is {columns[name][index]}, {cause}")

    steps = np.zeros(len(columns["state"]), TRANSITION)
    steps["action_prob"] = np.nan
    for name in ("reward", "terminated", "truncated", "action_prob"):
        if name in columns:
            require(columns[name].dtype.kind in "biuf", f"the dataset's {name} must be numbers")
            steps[name] = columns[name]
            if steps[name].dtype == bool:
                refuse(steps[name] != columns[name], name, "not 0 or 1")
    refuse(~np.isfinite(steps["reward"]), "reward", "not a finite number")
    chance = steps["action_prob"]
    refuse((chance <= 0) | (chance > 1), "action_prob", "not above 0 and at most 1")
    blank = steps["terminated"] & _is_blank(columns["next_state"])
    if blank.any():
        columns["next_state"] = np.where(blank, columns["state"], columns["next_state"])
    for name in ("episode", "state", "action", "next_state"):
        refuse(_is_blank(columns[name]), name, "neither an integer nor a label")

    both, n_states, states = _number(np.concatenate([columns["state"], columns["next_state"]]))
    steps["state"], steps["next_state"] = np.split(both, 2)
    steps["action"], n_actions, actions = _number(columns["action"])
    require_table_fits(n_states, n_actions)

    # Episodes may be interleaved, as when several environments log to one file.
    _, first_row, episode = np.unique(_plain(columns["episode"]), True, True)
    order = np.argsort(first_row[episode], kind="stable")
    steps, goes_on = steps[order], np.diff(episode[order]) == 0
    over = (steps["terminated"] | steps["truncated"])[:-1]
    jumps = steps["next_state"][:-1] != steps["state"][1:]
    for at in np.flatnonzero(goes_on & (over | jumps))[:1]:
        before, row = order[at], order[at + 1]
        cause = (
            "has already ended"
            if over[at]
            else f"is in state {columns['state'][row]}, though its previous step led to "
            f"{columns['next_state'][before]}: is a row missing, or out of order?"
        )
        raise UserError(f"{where(row)}: episode {columns['episode'][row]} {cause}")
    cut = np.append(~goes_on, True) & ~steps["terminated"]
    notes = []
    if len(unended := order[cut & ~steps["truncated"]]):
        last, others = unended[-1], len(unended) - 1
        notes.append(
            f"{where(last)}: episode {columns['episode'][last]} has no end, and counts as truncated"
            + (f", as do {others:,} more" if others else "")
        )
    steps["truncated"] = cut
    return Dataset(steps, n_states, n_actions, states, actions, has_actions, tuple(notes))


def _is_blank(values: np.ndarray) -> np.ndarray:
    """NaN or None."""
    is_nan = values != values
    return is_nan | np.equal(values, np.array(None)) if values.dtype == object else is_nan


def _number(values: np.ndarray) -> tuple[np.ndarray, int, np.ndarray | None]:
    """Each value's index, how many indices there are, and their labels if they need any."""
    values = _plain(values)
    if values.dtype.kind == "i" and values.min() >= 0 and values.max() <= LARGEST_INDEX:
        return values, int(values.max()) + 1, None
    labels, indices = np.unique(values, return_inverse=True)
    if labels.dtype.kind == "U":
        order = np.array(sorted(range(len(labels)), key=lambda i: _natural(labels[i])))
        labels, indices = labels[order], np.argsort(order)[indices]
    return indices, len(labels), labels


def _plain(values: np.ndarray) -> np.ndarray:
    """As int64 where all are whole numbers, and otherwise as text."""
    if values.dtype == object and all(isinstance(value, Real) for value in values):
        values = np.array(values.tolist())
    whole = values.dtype.kind in "biuf" and (abs(1.0 * values) < 2**63).all()
    return values.astype(np.int64 if whole and not (values % 1).any() else str)


def _natural(label: str) -> list[Any]:
    """Sorts s2 before s10."""
    return [(len(part) * (i % 2), part) for i, part in enumerate(re.split(r"([0-9]+)", label))]
