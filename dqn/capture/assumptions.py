"""What Dynamo takes for granted, and makes no guard for.

It assumes that an object is not exchanged for another of its class, that a name which was missing
stays so, that an OrderedDict keeps its keys in their order, and that the methods of an object made
within the function never change.
"""

import dis
import enum
import gc
import inspect
import os
import types
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from operator import is_
from typing import Any

import numpy as np
import torch

from dqn.capture.causes import Changed, NotRepeatable, innermost

_IMMUTABLE = (int, float, str, bytes, type(None), enum.Enum, np.generic, torch.dtype, torch.device)
_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_IS_IMMUTABLE_TYPE = 1 << 8
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


class Assumptions:
    def __init__(
        self, reached: Mapping[str, Any], names: dict[str, Any], traced: Collection[types.CodeType]
    ) -> None:
        """`reached` holds all that the guards read, by the expression in `names` that gives it."""
        self.namespaces: list[dict] = []
        self._missing: list[set[str]] = []  # from each namespace
        self._sizes: list[int] = []
        self.entries: list[tuple[dict, Any, Any]] = []  # a dict, a key and its value
        self.attributes: list[tuple[Any, str, Any]] = []  # of a function or a cell
        things = {id(thing): thing for thing in reached.values()}
        self.orders = [(x, list(x)) for x in things.values() if isinstance(x, OrderedDict) and x]
        self.empty = [x for x in things.values() if isinstance(x, OrderedDict) and not x]  # hooks
        if id(os.getenv) in things:
            environment = os.environ._data  # type: ignore[attr-defined]
            self.entries += [(environment, *item) for item in environment.items()]
            self.orders.append((environment, list(environment)))

        self._objects = {
            source: thing
            for source, thing in reached.items()
            if _has_identity(thing) and "dict(" not in source  # That would copy a class's dict.
        }
        self._find_objects = eval(f"lambda: [{', '.join(self._objects)}]", names)

        codes = {code for code in traced if not code.co_filename.startswith(_TORCH_FOLDER)}
        classes = {
            kind
            for thing in things.values()
            for kind in (thing if isinstance(thing, type) else type(thing)).__mro__
            if is_mutable_class(kind)
        }
        functions = [x for x in things.values() if inspect.isfunction(x) and x.__code__ in codes]
        for namespace in map(dict_of, classes):
            for name, member in namespace.items():
                method = getattr(member, "fget", None) or getattr(member, "__func__", member)
                is_traced = inspect.isfunction(method) and method.__code__ in codes
                if is_traced and id(method.__code__) not in things:
                    self.entries.append((namespace, name, member))
                    self._assume_unchanged(method)
                    functions.append(method)

        for function in functions:
            self._assume_missing(function.__globals__, _loaded(function.__code__, "LOAD_GLOBAL"))
        wanted = {name for code in codes for name in _attribute_names(code)}
        own = {id(x): x.__dict__ for x in self._objects.values() if hasattr(x, "__dict__")}
        for namespace in chain(map(dict_of, classes), own.values()):
            self._assume_missing(namespace, wanted)

    def broken(self) -> Changed | None:
        """Call it only when the guards hold, as the way to each object is then there."""
        found = self._find_objects()
        if not all(map(is_, found, self._objects.values())):
            pairs = zip(found, self._objects.values(), strict=True)
            new = next(new for new, old in pairs if new is not old)
            cause = f"it reads a {type(new).__name__} that keeps being replaced"
            return Changed(cause, "change that object in place")
        if (
            self._names_are_missing()
            and all(each.get(key) is value for each, key, value in self.entries)
            and all(getattr(owner, name) is value for owner, name, value in self.attributes)
            and all(has_members(*each) for each in self.orders)
            and not any(self.empty)
        ):
            return None
        return Changed("the attributes, methods or hooks that it uses keep changing")

    def _names_are_missing(self) -> bool:
        """To search each namespace would take three times as long as all the guards."""
        if (sizes := list(map(len, self.namespaces))) != self._sizes:
            if not all(map(set.isdisjoint, self._missing, self.namespaces)):
                return False
            self._sizes = sizes
        return True

    def _assume_missing(self, namespace: dict, names: set[str]) -> None:
        if lacks := names - namespace.keys():
            self.namespaces.append(namespace)
            self._missing.append(lacks)

    def _assume_unchanged(self, method: types.FunctionType) -> None:
        cells, keywords = method.__closure__ or (), method.__kwdefaults__ or {}
        self.entries += [(keywords, *item) for item in keywords.items()]
        self.attributes += [(cell, "cell_contents", cell.cell_contents) for cell in cells]
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self.attributes.append((method, name, getattr(method, name)))
        held = [cell.cell_contents for cell in cells]
        for value in chain(held, method.__defaults__ or (), keywords.values()):
            is_empty = type(value).__module__ == "dataclasses"  # their marks for a default
            if not (is_immutable(value) or isinstance(value, _CODE) or is_empty):
                code = method.__code__
                raise NotRepeatable(
                    f"a new object's method holds a {type(value).__name__}, which may change",
                    "pass that to the object as an argument",
                    innermost([(code.co_filename, code.co_firstlineno)]),
                )


def _has_identity(thing: Any) -> bool:
    """Whether it is told from its like only by being the same object."""
    is_plain = inspect.isfunction(thing) or type(thing) is object or is_mutable_class(type(thing))
    return is_plain and not isinstance(thing, (*_IMMUTABLE, type, tuple, torch.Tensor))


def _attribute_names(code: types.CodeType) -> Iterator[str]:
    """Those that it may look up, and its own, which a subclass may come to override."""
    yield from (code.co_name, *_loaded(code, "LOAD_ATTR"))
    if "getattr" in code.co_names:
        yield from (each for each in code.co_consts if isinstance(each, str))


def _loaded(code: types.CodeType, operation: str) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == operation}


def is_mutable_class(kind: type) -> bool:
    return not kind.__flags__ & _IS_IMMUTABLE_TYPE


def is_immutable(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(is_immutable, value))
    return isinstance(value, _IMMUTABLE)


def dict_of(kind: type) -> dict[str, Any]:
    [namespace] = gc.get_referents(vars(kind))
    return namespace


def has_members(collection: Any, members: list[Any]) -> bool:
    return len(collection) == len(members) and all(map(is_, collection, members))
