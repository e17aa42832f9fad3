"""Numbers the elements of a discrete space from 0, so that they can index a table."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from dqn.common.errors import UserError
from dqn.envs.spaces import MASK_KEY


class Numbering:
    """Row by row, so that a table reshaped to `shape` is indexed by the space's own digits."""

    def __init__(self, space: spaces.Space, what: str) -> None:
        self.space, self._what = space, what
        self._digits = list(self._ranges(space))
        self.shape = tuple(size for _, size in self._digits)
        self.size = math.prod(self.shape)
        self._is_scalar = isinstance(space, spaces.Discrete)
        self.start = self._digits[0][0] if self._is_scalar else 0

    def index(self, value: Any) -> int:
        if self._is_scalar and type(value) is int and 0 <= value - self.start < self.size:
            return value - self.start
        index = 0
        try:
            for digit, (start, size) in zip(_digits(self.space, value), self._digits, strict=True):
                if digit % 1 or not start <= digit < start + size:
                    raise ValueError
                index = index * size + int(digit) - start
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{value!r} is not among the {self._what}, {self.space}") from None
        return index

    def value(self, index: int) -> Any:
        if self._is_scalar:
            return index + self.start
        offsets = np.unravel_index(index, self.shape)
        digits = (start + int(at) for at, (start, _) in zip(offsets, self._digits, strict=True))
        return _assemble(self.space, digits)

    def _ranges(self, space: Any) -> Iterator[tuple[int, int]]:
        """Each digit's first value, and how many it has."""
        if isinstance(space, spaces.Discrete):
            yield int(space.start), int(space.n)
        elif isinstance(space, spaces.MultiDiscrete):
            yield from zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        elif isinstance(space, spaces.MultiBinary):
            yield from [(0, 2)] * math.prod(space.shape)
        elif isinstance(space, spaces.Tuple | spaces.Dict):
            for key in _keys(space):
                yield from self._ranges(space[key])
        else:
            hint = ": cut them into bins with bins=10" if self._what == "observations" else ""
            raise UserError(f"a table needs discrete {self._what}, and these are {space}{hint}")


def _keys(space: Any) -> list[Any]:
    if isinstance(space, spaces.Tuple):
        return list(range(len(space.spaces)))
    return [key for key in space.spaces if key != MASK_KEY]  # A mask is no part of the state.


def _digits(space: Any, value: Any) -> list[Any]:
    if isinstance(space, spaces.Discrete):
        return [value]
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return np.ravel(value).tolist()
    return [digit for key in _keys(space) for digit in _digits(space.spaces[key], value[key])]


def _assemble(space: Any, digits: Iterator[int]) -> Any:
    if isinstance(space, spaces.Discrete):
        return next(digits)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return np.fromiter(digits, space.dtype, math.prod(space.shape)).reshape(space.shape)
    parts = {key: _assemble(space[key], digits) for key in _keys(space)}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
