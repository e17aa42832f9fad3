"""Reads users' files, with an error that names the file and the cause. Nothing is unpickled."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from dqn.common.errors import UserError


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
        return path.expanduser().read_text(encoding="utf-8-sig")


def read_npy(path: Path) -> np.ndarray:
    with _numpy_file(path) as file:
        return np.lib.format.read_array(file)


def read_npz(path: Path) -> dict[str, np.ndarray]:
    with _numpy_file(path) as file:
        return dict(np.lib.npyio.NpzFile(file))


@contextlib.contextmanager
def _numpy_file(path: Path) -> Iterator[IO[bytes]]:
    with read_errors(path), path.expanduser().open("rb") as file:
        try:
            yield file
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"{path} is not a NumPy file of plain arrays: {error}") from None
