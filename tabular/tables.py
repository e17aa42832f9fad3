"""What a method learns, and tables.npz, which stores it."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from dqn.common.errors import UserError, require
from dqn.common.files import read_npy
from dqn.common.runs import atomic_write
from tabular import files
from tabular.policies import greedy_policy, greedy_values, policy_values

TABLES_FILE = "tables.npz"


@dataclass(frozen=True)
class Tables:
    """With one axis for the states, until `shaped` gives them the observation space's."""

    V: np.ndarray
    policy: np.ndarray  # pi(a | s): the one evaluated, or the greedy one with ties shared equally
    Q: np.ndarray | None = None  # -inf for an action that is not allowed, or not in the data
    visits: np.ndarray | None = None  # the number of updates behind each entry of Q, or of V
    states: np.ndarray | None = None  # a dataset's labels
    actions: np.ndarray | None = None
    Q_by_step: np.ndarray | None = None  # with a horizon; the other tables are those of step 0

    @classmethod
    def of(cls, values: np.ndarray, policy: np.ndarray | None, visits: np.ndarray) -> "Tables":
        """From Q, or from V, for `policy` or else for the greedy one."""
        if policy is None:
            return cls(greedy_values(values), greedy_policy(values), values, visits)
        if values.ndim == 1:
            return cls(values, policy, None, visits)
        known = np.where(values == -np.inf, 0.0, values)
        return cls(policy_values(known, policy), policy, values, visits)

    def shaped(self, shape: tuple[int, ...]) -> "Tables":
        changed = {
            name: table.reshape(*shape, *table.shape[1:])
            for name in ("V", "policy", "Q", "visits")
            if (table := getattr(self, name)) is not None
        }
        if self.Q_by_step is not None:
            changed["Q_by_step"] = self.Q_by_step.reshape(len(self.Q_by_step), *shape, -1)
        return replace(self, **changed)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {k: table for k, table in vars(self).items() if table is not None}
        with atomic_write(path) as file:
            np.savez(file, format=files.NPZ_FORMAT, **arrays)


def load(path: str | os.PathLike) -> Tables:
    """The tables in a tables.npz, a seed's folder, or the folder of a run with one seed."""
    path = Path(path).expanduser()
    if path.is_dir():
        found = [*path.glob(TABLES_FILE), *path.glob(f"seed-*/{TABLES_FILE}")]
        require(found, f"{path} holds no {TABLES_FILE}")
        require(len(found) == 1, f"{path} has several seeds: name one, such as {found[0].parent}")
        path = found[0]
    arrays = files.read_arrays(path, needs=("V", "policy"))
    return Tables(**{f.name: arrays[f.name] for f in fields(Tables) if f.name in arrays})


def given_table(value: Any, name: str) -> Any:
    """A setting's table. A path stands for a .npy file, or for the table `name` of a run."""
    if not isinstance(value, str | os.PathLike) or value == "uniform":
        return value
    path = Path(value).expanduser()
    if path.suffix.lower() == ".npy":
        return read_npy(path)
    if not path.is_dir():
        require(
            path.suffix.lower() not in (".csv", ".tsv", ".txt"),
            f"{path}: a table must be a .npy file (from numpy.save), a run's folder, or a list",
        )
        return files.read_arrays(path, needs=(name,))[name]
    if (table := getattr(load(path), name)) is None:
        raise UserError(f"{path} holds no {name}")
    return table
