"""How Numba compiles this package, and the two things that compiled code cannot borrow."""

import functools
import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable

from dqn import schedules

# Nothing compiled here allocates, so reference counting (NRT) is off: it would cost more than
# the learning does.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Lets compiled code call `function`, which stays plain Python for any other caller."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def entry_point[F: Callable[..., Any]](function: F, variant: str) -> F:
    """Compiles `function` on its first call, and keeps the result on disk.

    Numba notices edits to the function's own file only. Naming the cache after all the sources
    means that an edited update rule is never served stale.
    """
    function.__qualname__ = f"{function.__name__}_{variant}_{_sources_digest()}"
    return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)


@functools.cache
def _sources_digest() -> str:
    sources = [Path(schedules.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


@intrinsic
def call_back(_: Any, address: Any, argument: Any) -> Any:
    """Calls the C function void(int64) at `address`. A ctypes object would defeat the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = ir.FunctionType(ir.VoidType(), [ir.IntType(64)]).as_pointer()
        builder.call(builder.inttoptr(values[0], pointer), [values[1]])
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.int64), generate


@compiled
def _random_bits(rng: np.ndarray) -> np.uint64:
    """SplitMix64, which is inlined where NumPy's generators would cost a call."""
    rng[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = rng[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def uniform(rng: np.ndarray) -> float:
    """A draw from [0, 1)."""
    return np.int64(_random_bits(rng) >> np.uint64(11)) * 2.0**-53


@compiled
def below(rng: np.ndarray, n: int) -> Any:
    """A draw from 0, ..., n - 1."""
    return np.uint32((_random_bits(rng) >> np.uint64(32)) * np.uint64(n) >> np.uint64(32))


@compiled
def normal(rng: np.ndarray) -> float:
    """A draw from N(0, 1), by Box and Muller."""
    return math.sqrt(-2 * math.log(1 - uniform(rng))) * math.cos(2 * math.pi * uniform(rng))
