"""Policy and checkpoint files: versioned, written atomically, and read without running code."""

import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqn.common.errors import UserError, require
from dqn.common.runs import atomic_write, require_format
from dqn.storage import migrations

CHECKPOINT = "checkpoint.pt"
FORMATS = {"policy": 3, "checkpoint": 3}


def save(path: Path, kind: str, content: dict[str, Any]) -> None:
    """`content` is plain data, tensors and arrays. Arrays come back as tensors."""
    with atomic_write(path) as file:
        try:
            torch.save({"kind": kind, "format": FORMATS[kind], **_as_tensors(content)}, file)
        except RuntimeError as error:  # PyTorch's zip writer hides a full disk behind its own error
            raise (error.__context__ or error) from None


def load(path: Path, kind: str) -> dict[str, Any]:
    require(path.is_file(), f"there is no {kind} at {path}")
    try:
        with zipfile.ZipFile(path) as archive:  # PyTorch writes checksums, and never reads them.
            if archive.testzip():
                raise zipfile.BadZipFile
        # Mapping spares a second copy of the replay, but Windows cannot replace a mapped file.
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=os.name != "nt")
    except MemoryError:
        raise
    except PermissionError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except pickle.UnpicklingError:
        raise UserError(f"{path} is not a deep-q-lab {kind}: it holds more than data") from None
    except Exception:  # A broken file can fail anywhere in PyTorch's reader.
        raise UserError(f"{path} is cut short or damaged, or is not a deep-q-lab {kind}") from None
    is_ours = isinstance(content, dict) and content.get("kind") == kind
    require(is_ours, f"{path} is not a deep-q-lab {kind}")
    require_format(path, content.get("format"), FORMATS[kind])
    if content["format"] < 3:
        try:
            return (migrations.policy if kind == "policy" else migrations.checkpoint)(content)
        except (KeyError, TypeError, IndexError):
            raise UserError(f"{path} is damaged: part of a {kind} is missing") from None
    return content


def _as_tensors(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {key: _as_tensors(item) for key, item in value.items()}
    return [_as_tensors(item) for item in value] if isinstance(value, list) else value
