"""Why a function cannot be captured, in words that say which code it is and what would help."""

import linecache
import os
import re
from collections.abc import Iterable

import torch

USE_RNG = "draw from batch.rng instead"
USE_WHERE = "keep to tensor operations, with torch.where in place of `if`"
USE_A_TENSOR = (
    "keep what changes in a tensor and change it in place, follow batch.progress, or return it "
    "as a metric"
)


class NotRepeatable(Exception):
    def __init__(self, cause: str, advice: str = "", where: str = "") -> None:
        self.cause, self.advice, self.where = cause, advice, where

    def __str__(self) -> str:
        where = f"at {self.where}, " if self.where else ""
        advice = f" To make it fast, {self.advice}." if self.advice else ""
        return f"{where}{self.cause}.{advice}"


class Changed(NotRepeatable):
    """What was captured no longer holds, though capturing again may."""


class TooLarge(NotRepeatable):
    pass


def innermost(frames: Iterable[tuple[str, int | None]]) -> str:
    """The last (file, line) that is not PyTorch's own, with its code."""
    torch_folder = os.path.dirname(torch.__file__) + os.sep
    for file, line in reversed(list(frames)):
        if not file.startswith(torch_folder):
            code = linecache.getline(file, line or 0).strip()
            return f"{os.path.basename(file)}:{line}" + (f" `{code}`" if code else "")
    return ""


def innermost_in(traceback: str) -> str:
    found = re.findall(r'File "(.+?)", line (\d+)', traceback)
    return innermost((file, int(line)) for file, line in found)
