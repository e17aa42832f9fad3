"""An environment's state, attribute by attribute, with the objects that it was made with in place.

Those objects are named by the way to them, such as `Maze.walls`, and a new environment has its own
under the same names. A copy only refers to them, so a logger, a lock or a lambda is no obstacle.
"""

import ast
import functools
import io
import itertools
import pickle
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from types import CellType, MemberDescriptorType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqn.envs import opaque, plain_data
from dqn.envs.plain_data import Name, name_of

_SCALARS = (bool, int, float, str, type(None))
_GYMNASIUMS_RECORDS = ("spec", "_cached_spec", "_saved_kwargs")


class Look(NamedTuple):
    """One attribute, as it is now."""

    value: Any
    checksum: int
    size: int = 0
    can_be_copied: bool = True


class Attributes:
    def __init__(self, env: gym.Env) -> None:
        """`env` is new: it has not been reset."""
        self.originals: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self.unseen: set[str] = set()  # the attributes with a part that we cannot see inside
        self.has_simulator = False
        self._is_new, self._looking_at, self._found = True, "", 0
        for layer in reversed(list(layers(env))):
            self._add(type(layer).__name__, layer)
        self.made_with = {name: look.checksum for name, look in self.look().items()}
        self._is_new = False

    def look(self) -> dict[str, Look]:
        looks, names = {}, list(self.originals)
        for owner in names:
            for name, value in self._of(owner).items():
                self._looking_at, self._found = name, 0
                looks[name] = self._look_at(value, is_whole=name == f"{owner}()")
            if len(self.originals) > len(names):
                names.extend(itertools.islice(self.originals, len(names), None))
        return looks

    def resumed[T](self, by_name: dict[str, T]) -> dict[str, T]:
        """Without the attributes that a class lists in `not_resumed`, and all that they hold."""
        waived = [
            re.escape(f"{owner}.{attribute}")
            for owner, thing in self.originals.items()
            for attribute in getattr(type(thing), "not_resumed", ())
        ]
        pattern = re.compile(f"({'|'.join(waived)})\\b")
        return {k: value for k, value in by_name.items() if not (waived and pattern.match(k))}

    def copy(self, value: Any) -> bytes | None:
        pickler = _Pickler(file := io.BytesIO(), self._reduce)
        pickler.dump(value)
        return file.getvalue() if pickler.is_whole else None

    def read(self, data: bytes) -> Any:
        builders: dict[Name, Callable[..., Any]] = {
            name_of(_original): self.originals.__getitem__,
            name_of(_instance): self._instance,
            name_of(_tensor): _tensor,
        }
        return plain_data.read(data, builders)

    def assign(self, values: Mapping[str, Any], remove: set[str]) -> None:
        for name in (*values, *remove):
            owner, _, attribute = name.rpartition(".")
            if owner not in self.originals:
                continue
            if name in values:  # past any __setattr__, as a frozen dataclass has
                object.__setattr__(self.originals[owner], attribute, values[name])
            else:
                object.__delattr__(self.originals[owner], attribute)

    @functools.cached_property
    def classes(self) -> dict[Name, type]:
        """Those of the environment's parts, and the others that the parts' packages define."""
        parts = {kind for each in self.originals.values() for kind in type(each).__mro__}
        own = {kind.__module__ for kind in parts if _is_from_outside(kind)}
        packages = {module.partition(".")[0] for module in own} - {"gymnasium", "numpy", "torch"}
        found = set(parts)
        for name, module in list(sys.modules.items()):
            if name in own or name.partition(".")[0] in packages:
                found.update(each for each in vars(module).values() if isinstance(each, type))
        return {name_of(kind): kind for kind in found if _is_from_outside(kind)}

    def _add(self, name: str, thing: Any) -> None:
        while name in self.originals:
            name += "'"
        self.originals[name], self._names[id(thing)] = thing, name

    def _of(self, owner: str) -> dict[str, Any]:
        """The attributes of an original. One that has none to offer stands as `name()`."""
        thing = self.originals[owner]
        if isinstance(thing, CellType):  # a variable that a function has closed over
            return {f"{owner}.cell_contents": _contents(thing)}
        if not opaque.is_plain_class(type(thing)):
            return {f"{owner}()": thing}
        found = _attributes(thing)
        for name in _GYMNASIUMS_RECORDS if isinstance(thing, gym.Env) else ():
            found.pop(name, None)
        return {f"{owner}.{name}": value for name, value in found.items()}

    def _look_at(self, value: Any, is_whole: bool) -> Look:
        if type(value) in _SCALARS:
            return Look(value, zlib.crc32(ascii(value).encode()))
        pickler = _Pickler(sink := _Checksum(), self._reduce)
        pickler.dump(self._visible(value) if is_whole else value)
        return Look(value, sink.checksum, sink.size, pickler.is_whole and not is_whole)

    def _reduce(self, thing: Any) -> Any:
        """How to pickle an object of no built-in type. Its builder is `_Opaque` if it has none."""
        if id(thing) in self._names:
            return _original, (self._names[id(thing)],)
        if isinstance(thing, Path):
            return Path, (str(thing),)
        if isinstance(thing, itertools.count):
            return itertools.count, ast.literal_eval(f"({repr(thing)[6:-1]},)")
        if plain_data.is_data(thing) or any(thing is each for each in _BUILDERS):
            return NotImplemented
        kind = type(thing)
        if name_of(kind) == ("torch", "Tensor") and thing.is_cpu and not thing.requires_grad:
            return _tensor, (thing.numpy(),)
        if self._is_new and not isinstance(thing, Enum | tuple):
            self._found += 1
            self._add(self._looking_at + f"[{self._found}]" * (self._found > 1), thing)
            return self._reduce(thing)
        if self._is_new or self.classes.get(name_of(kind)) is kind:
            if isinstance(thing, Enum):
                return _instance, (name_of(kind), thing.value)
            if isinstance(thing, tuple):
                return _instance, (name_of(kind), tuple(thing))
            if opaque.is_plain_class(kind):
                has_dict = hasattr(thing, "__dict__")
                state = object.__getstate__(thing) if has_dict else (None, _attributes(thing))
                return _instance, (name_of(kind), None), state
        # As its state, and not an argument, since it may refer back to itself.
        return _Opaque, (), [self._visible(thing)]

    def _visible(self, thing: Any) -> Any:
        self.has_simulator |= opaque.is_simulator(thing)
        if isinstance(thing, CellType):
            return _contents(thing)
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if opaque.is_plain_class(type(thing)):
            return _attributes(thing)
        state = opaque.visible_state(thing)
        if state is None:
            self.unseen.add(self._looking_at.removesuffix("()"))
        return state

    def _instance(self, name: Name, content: Any) -> Any:
        """No constructor runs: pickle gives the empty object its attributes."""
        kind = self.classes[name]
        if issubclass(kind, Enum):
            return kind(content)
        return tuple.__new__(kind, content) if issubclass(kind, tuple) else object.__new__(kind)


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """From the outermost wrapper to the environment itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def _attributes(thing: Any) -> dict[str, Any]:
    found = dict(getattr(thing, "__dict__", {}))
    for kind in type(thing).__mro__:
        for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(member, MemberDescriptorType) and hasattr(thing, name):
                found[name] = getattr(thing, name)
    return found


def _contents(cell: CellType) -> Any:
    return None if cell == CellType() else cell.cell_contents


def _is_from_outside(kind: type) -> bool:
    return opaque.package_of(kind) not in sys.stdlib_module_names


class _Checksum:
    """A file that keeps only a checksum, so that a large data set is never copied."""

    checksum = size = 0

    def write(self, data: Any) -> None:
        raw = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.checksum, self.size = zlib.crc32(raw, self.checksum), self.size + len(raw)


class _Pickler(pickle.Pickler):
    def __init__(self, file: Any, reduce: Callable[[Any], Any]) -> None:
        super().__init__(file, protocol=5)
        self._reduce, self.is_whole = reduce, True

    def reducer_override(self, thing: Any) -> Any:
        self.is_whole &= thing is not _Opaque
        return self._reduce(thing)


class _Opaque:
    """Marks, in a checksum, an object that cannot be copied."""


def _original() -> None:
    """Stands, in a pickle, for looking an original up by its name."""


def _instance() -> None:
    """Stands, in a pickle, for `Attributes._instance`."""


def _tensor(array: np.ndarray) -> Any:
    import torch  # Workers have no other need of it.

    return torch.tensor(array)


_BUILDERS = (_Opaque, _original, _instance, _tensor)
