"""The .npz files that hold tables, datasets and MDPs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dqn.common.errors import UserError, require
from dqn.common.files import read_npz
from dqn.common.runs import require_format
from tabular.mdp import MDP

NPZ_FORMAT = 1


def read_arrays(path: Path, needs: Sequence[str]) -> dict[str, np.ndarray]:
    """All but `format`, which is checked if it is there."""
    arrays = read_npz(path)
    if "format" in arrays:
        require_format(path, arrays.pop("format").tolist(), NPZ_FORMAT)
    for name in needs:
        require(name in arrays, f"{path} has no array {name}, only {', '.join(arrays)}")
    return arrays


def read_mdp(path: Path) -> MDP:
    """From the arguments of `MDP.from_arrays`, as `numpy.savez` writes them."""
    arrays = read_arrays(path, needs=("P", "R"))
    for name in set(arrays) - {"P", "R", "start", "terminal"}:
        raise UserError(f"{path} has an array {name}, and an MDP has P, R, start and terminal")
    return MDP.from_arrays(**arrays)
