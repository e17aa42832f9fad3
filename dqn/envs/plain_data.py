"""Pickles that can hold only data, so that reading one runs no code from it."""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_DATA_TYPES = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list range set slice str "
    "tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "itertools": "count",
    "pathlib": "Path",
    "pathlib._local": "Path",
    "random": "Random",
    "types": "SimpleNamespace",
    "uuid": "UUID",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "numpy.random": "Generator RandomState",
    "numpy.random._generator": "Generator",
    "numpy.random.mtrand": "RandomState",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor __randomstate_ctor",
    "numpy.random._mt19937": "MT19937",
    "numpy.random._pcg64": "PCG64 PCG64DXSM",
    "numpy.random._philox": "Philox",
    "numpy.random._sfc64": "SFC64",
    "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
}
_DATA_NAMES = {(module, name) for module, names in _DATA_TYPES.items() for name in names.split()}

Name = tuple[str, str]


def name_of(thing: Any) -> Name:
    return getattr(thing, "__module__", None) or "", getattr(thing, "__qualname__", "")


def is_data(thing: Any) -> bool:
    """Whether `thing` is a value of a plain type, or one of the callables that build those."""
    named = thing if callable(thing) and not isinstance(thing, np.generic) else type(thing)
    return name_of(named) in _DATA_NAMES or isinstance(thing, np.generic | np.dtype)


def read(data: bytes, others: Mapping[Name, Callable[..., Any]] | None = None) -> Any:
    """`others` are the only callables that it may use, apart from the plain types."""

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) in _DATA_NAMES:
                return super().find_class(module, name)
            if others and (module, name) in others:
                return others[module, name]
            raise pickle.UnpicklingError(f"{module}.{name} is not part of the environment")

    return Reader(io.BytesIO(data)).load()
