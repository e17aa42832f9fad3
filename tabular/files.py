"""Reads users' files, with an error that names the file and the cause. Nothing is unpickled."""

import contextlib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dqn.common.errors import UserError, require
from dqn.common.runs import require_format
from tabular.mdp import MDP

NPZ_FORMAT = 1


@contextlib.contextmanager
def read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
    except UnicodeDecodeError:
        raise UserError(
            f"{path} is not UTF-8 text: save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')"
        ) from None


def read_text(path: Path) -> str:
    with read_errors(path):
        return path.read_text(encoding="utf-8-sig")


def read_npy(path: Path) -> np.ndarray:
    with _numpy_errors(path), path.open("rb") as file:
        return np.lib.format.read_array(file)


def read_npz(path: Path, needs: Sequence[str]) -> dict[str, np.ndarray]:
    with _numpy_errors(path), path.open("rb") as file:
        arrays = dict(np.lib.npyio.NpzFile(file))
    if "format" in arrays:
        require_format(path, arrays["format"].tolist(), NPZ_FORMAT)
    for name in needs:
        require(name in arrays, f"{path} has no array {name}, only {', '.join(arrays)}")
    return arrays


def read_mdp(path: Path) -> MDP:
    """From the arguments of `MDP.from_arrays`, as `numpy.savez` writes them."""
    arrays = read_npz(path, needs=("P", "R"))
    arrays.pop("format", None)
    for name in set(arrays) - {"P", "R", "start", "terminal"}:
        raise UserError(f"{path} has an array {name}, and an MDP has P, R, start and terminal")
    return MDP.from_arrays(**arrays)


@contextlib.contextmanager
def _numpy_errors(path: Path) -> Iterator[None]:
    with read_errors(path):
        try:
            yield
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is not a NumPy file of plain arrays: {error}") from None
