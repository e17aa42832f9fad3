"""Dynamo's guards, asked only when something that they read has been touched.

The guards walk through some hundreds of Python objects, which takes longer than a small update.
Nearly all of that is lookups in dicts, and Python can tell us when a dict changes. What it cannot
tell of, such as a list or a tensor's shape, is compared on each call. The guards alone decide that
a graph no longer holds, and where they read anything of a kind not listed here, they always run.
"""

import enum
import gc
import inspect
import types
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from operator import attrgetter, call, is_
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._C._dynamo.guards import DictGuardManager, TensorGuards

from dqn.capture.watchers import WatchedDicts, changes

RUNS_FOR_A_WATCH = 100  # of the guards between two watches, which are dear to set up

# The ways from an object to the next that depend on what is watched and compared alone.
_ACCESSORS = {
    *("FrameLocals", "Globals", "GetAttr", "GetGenericDict", "GetItem", "DictGetItem"),
    *("ListGetItem", "TupleGetItem", "Type", "TypeDict", "TypeMRO", "Closure", "Code"),
    *("FuncDefaults", "FuncKwDefaults"),
}
# Guards that hold for as long as they get the same object, with the same class and members.
_SETTLED = {
    *("ID_MATCH", "TYPE_MATCH", "NONE_MATCH", "NOT_NONE", "TRUE_MATCH", "FALSE_MATCH"),
    *("LENGTH_CHECK", "DICT_LENGTH", "DICT_CONTAINS", "OBJECT_ALIASING", "NO_TENSOR_ALIASING"),
}
_SELF_CONTAINED = {"EQUALS_MATCH", "NO_HASATTR", "LAMBDA_GUARD", "DICT_VERSION", "SET_CONTAINS"}
_IMMUTABLE = (int, float, str, bytes, type(None), enum.Enum, np.generic, torch.dtype, torch.device)
_FIELD = type(NamedTuple("Record", [("field", int)]).field)  # type: ignore[attr-defined]
_PLAIN_DESCRIPTORS = (types.FunctionType, staticmethod, classmethod, _FIELD)
_FIXED_OR_WATCHED = {
    types.FunctionType: ("__code__", "__defaults__", "__closure__", "__globals__"),
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_IS_IMMUTABLE_TYPE = 1 << 8
_mro = attrgetter("__mro__")


class Guards:
    def __init__(self, manager: Any, scope: dict[str, Any]) -> None:
        self.manager, self.scope = manager, scope
        # Whether the guards held, and all that they read is the same objects in the same state.
        self.is_untouched: Callable[[], bool] = bool
        self._runs, self._watch_at = 0, 2

    def hold(self) -> bool:
        if not self.manager.root.check(self.scope):
            return False
        self._runs += 1
        self.is_untouched = bool
        if self._runs == self._watch_at:
            self._watch_at += RUNS_FOR_A_WATCH
            try:
                self.is_untouched = Watch(self.manager, self.scope).is_untouched
            except Unwatchable:
                self._watch_at = 0
        return True


class Unwatchable(Exception):
    pass


class Watch:
    """All that the guards read, as it is now."""

    def __init__(self, manager: Any, scope: dict[str, Any]) -> None:
        self._names = {**manager.global_scope, **manager.closure_vars, "L": scope}
        self._keys: dict[int, tuple[dict, set[Any]]] = {}
        self._instances: dict[int, Any] = {}
        self._collections: dict[int, Any] = {}
        self._attributes: dict[tuple[int, str], tuple[Any, str]] = {}
        self._kinds: dict[int, type] = {}
        self._tensors: list[torch.Tensor] = []
        root = manager.root
        self._checks = [partial(root.clone_manager(lambda each: each is root).check, scope)]
        self._checks += [partial(guard, scope) for guard in root.get_epilogue_lambda_guards()]
        self._visit_children(root, scope)

        self._dicts, self._changes = WatchedDicts(self._keys.values()), changes.value
        for tensor in self._tensors:  # whose own guard knows its class
            self._instances.pop(id(tensor), None)
        guards = TensorGuards(*self._tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._checks.append(partial(guards.check, *self._tensors))
        self._objects, self._lists = [*self._instances.values()], [*self._collections.values()]
        self._types = [*self._kinds.values()]
        self._sizes_and_classes = self._look()
        self._owners, self._fields = zip(*self._attributes.values(), strict=True)
        self._members = [*map(getattr, self._owners, self._fields), *chain(*self._lists)]

    def is_untouched(self) -> bool:
        try:
            members = chain(map(getattr, self._owners, self._fields), *self._lists)
            return (
                changes.value == self._changes
                and self._look() == self._sizes_and_classes
                and all(map(is_, members, self._members))
                and all(map(call, self._checks))
            )
        except Exception:  # An attribute has gone.
            return False

    def _look(self) -> list[Any]:
        return [*map(len, self._lists), *map(type, self._objects), *map(_mro, self._types)]

    def _visit(self, manager: Any, value: Any) -> None:
        if isinstance(value, types.MappingProxyType):
            [value] = gc.get_referents(value)
        kind = type(value)
        if not kind.__flags__ & _IS_IMMUTABLE_TYPE:
            self._instances[id(value)] = value  # Its class can be exchanged.
        for guard in manager.get_leaf_guards():
            name = type(guard).__name__
            if name == "TENSOR_MATCH":
                self._tensors.append(value)
            elif name in _SETTLED or (name == "EQUALS_MATCH" and _is_immutable(value)):
                if name.endswith(("LENGTH", "LENGTH_CHECK", "CONTAINS")):
                    self._watch_members(value)
            elif "'_dynamo_" in guard.verbose_code_parts()[0]:
                pass  # A mark that asks for dynamic shapes changes no result.
            elif name in _SELF_CONTAINED:
                self._checks.append(partial(guard, value))
            else:
                raise Unwatchable(name)
        self._visit_children(manager, value)

    def _visit_children(self, manager: Any, value: Any) -> None:
        if isinstance(manager, DictGuardManager):
            self._watch_members(value).update(value)
            for child in chain.from_iterable(manager.get_key_value_managers().values()):
                if child is not None:
                    self._visit(child, self._value_of(child))
        items = set()
        for accessor, child in zip(
            manager.get_accessors(), manager.get_child_managers(), strict=True
        ):
            way = type(accessor).__name__.removesuffix("GuardAccessor")
            if way == "GuardAccessor" or not way:  # It has no Python class of its own.
                way = accessor.repr().partition("GuardAccessor")[0]
            if way not in _ACCESSORS:
                raise Unwatchable(way)
            found = _UNNAMED[way](value) if way in _UNNAMED else self._value_of(child)
            if way.endswith("GetItem"):
                items.add(id(found))
            elif way == "GetAttr":
                self._watch_attribute(value, accessor.get_attr_name(), found)
            elif way == "GetGenericDict":
                self._compare(value, "__dict__")
            elif way == "TypeMRO":
                self._kinds[id(value)] = value
            elif way in ("Closure", "Code", "FuncDefaults", "FuncKwDefaults"):
                if not isinstance(value, types.FunctionType | types.MethodType):
                    raise Unwatchable(way)
            self._visit(child, found)
        if items:
            keys = self._watch_members(value)
            if isinstance(value, dict):
                keys.update(key for key, item in dict.items(value) if id(item) in items)

    def _watch_members(self, value: Any) -> set[Any]:
        """For a dict, returns the keys whose values matter, to be added to."""
        if isinstance(value, dict) and type(value).__getitem__ is dict.__getitem__:
            if isinstance(value, OrderedDict) and len(value) > 1:  # It can be reordered unseen.
                self._collections[id(value)] = value
            return self._keys.setdefault(id(value), (value, set()))[1]
        if type(value) in (list, set, deque):
            self._collections[id(value)] = value
        elif not isinstance(value, tuple | frozenset | str):
            raise Unwatchable(type(value).__name__)
        return set()

    def _watch_attribute(self, owner: Any, name: str, found: Any) -> None:
        if name in _FIXED_OR_WATCHED.get(type(owner), ()):
            return
        static = inspect.getattr_static(owner, name, self)
        is_plain = static is found or isinstance(static, _PLAIN_DESCRIPTORS)
        if not is_plain or inspect.isfunction(type(owner).__getattribute__):
            self._compare(owner, name)  # a slot, a cell, a property, or from __getattr__
            return
        for kind in chain(type(owner).__mro__, owner.__mro__ if isinstance(owner, type) else ()):
            if not kind.__flags__ & _IS_IMMUTABLE_TYPE:
                self._watch_members(_dict_of(kind)).add(name)
        for kind in (owner, type(owner)):  # Its bases can be exchanged.
            if isinstance(kind, type) and not kind.__flags__ & _IS_IMMUTABLE_TYPE:
                self._kinds[id(kind)] = kind
        if hasattr(owner, "__dict__") and not isinstance(owner, type):
            self._watch_members(vars(owner)).add(name)
            if not isinstance(owner, types.ModuleType):
                self._compare(owner, "__dict__")

    def _compare(self, owner: Any, name: str) -> None:
        if getattr(owner, name) is not getattr(owner, name):
            raise Unwatchable(name)
        self._attributes[id(owner), name] = owner, name

    def _value_of(self, manager: Any) -> Any:
        try:
            return eval(_compiled(manager.get_source()), self._names)
        except Exception as error:
            raise Unwatchable(manager.get_source()) from error


@cache
def _compiled(source: str) -> types.CodeType:
    """Dynamo names each object by the Python expression that gives it."""
    return compile(source, "<guard>", "eval")


def _dict_of(kind: type) -> dict[str, Any]:
    [namespace] = gc.get_referents(vars(kind))
    return namespace


# Dynamo's expressions for these give a copy, or the object before.
_UNNAMED: dict[str, Callable[[Any], Any]] = {
    "TypeDict": _dict_of,
    "FuncDefaults": attrgetter("__defaults__"),
    "FuncKwDefaults": attrgetter("__kwdefaults__"),
}


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    return isinstance(value, _IMMUTABLE)
