"""Dynamo's guards, asked only when something that they read has been touched.

The guards walk through some hundreds of Python objects, which takes longer than a small update.
Nearly all of that is lookups in dicts, and Python can tell us when a dict changes (`watchers`). The
rest, such as a list or a tensor's shape, is compared with a `snapshot`. The guards and the
`assumptions` alone decide that a graph no longer holds. Where they read anything of a kind not
listed here, they always run.
"""

import contextlib
import ctypes
import gc
import inspect
import math
import time
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain
from operator import attrgetter, call
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import DictGuardManager

from dqn.capture.assumptions import (
    Assumptions,
    dict_of,
    has_members,
    is_immutable,
    is_mutable_class,
)
from dqn.capture.snapshot import MOST_AXES, Snapshot, works_here
from dqn.capture.watchers import WatchedDicts, changes

SECONDS_BETWEEN_WATCHES = 0.5  # One takes 10 to 40 ms to set up, and may be touched at once.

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
    "TENSOR_MATCH",
}
# Guards that need only their own object, and so are run by themselves on each call.
_SELF_CONTAINED = {
    *("EQUALS_MATCH", "NO_HASATTR", "LAMBDA_GUARD", "DICT_VERSION", "SET_CONTAINS"),
    "ORDERED_DICT_ORDER_MATCH",
}
_FIELD = type(NamedTuple("Record", [("field", int)]).field)  # type: ignore[attr-defined]
_PLAIN_DESCRIPTORS = (types.FunctionType, staticmethod, classmethod, _FIELD)
_FIXED_OR_WATCHED = {
    types.FunctionType: ("__code__", "__defaults__", "__closure__", "__globals__"),
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinFunctionType: ("__self__",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Guards:
    def __init__(self, manager: Any, scope: dict[str, Any], traced: list[types.CodeType]) -> None:
        """`traced` is the code that Dynamo went through."""
        self.manager, self.scope = manager, scope
        self.names = {**manager.global_scope, **manager.closure_vars, "L": scope}
        self.assumptions = Assumptions(dict(self._reached(manager.root)), self.names, traced)
        # Whether the guards held, and all that they read is the same objects in the same state.
        self.is_untouched: Callable[[], bool] = bool
        self._has_run, self._next_watch = False, -math.inf

    def hold(self) -> bool:
        if not self.manager.root.check(self.scope) or self.assumptions.broken():
            return False
        self.is_untouched = bool
        if self._has_run and time.monotonic() >= self._next_watch and works_here():
            try:
                self.is_untouched = Watch(self).is_untouched
                self._next_watch = time.monotonic() + SECONDS_BETWEEN_WATCHES
            except Unwatchable:
                self._next_watch = math.inf
        self._has_run = True  # The first call compiles, and so touches much.
        return True

    def value_of(self, manager: Any) -> Any:
        try:
            return eval(_compiled(manager.get_source()), self.names)
        except Exception as error:
            raise Unwatchable(manager.get_source()) from error

    def _reached(self, manager: Any) -> Iterator[tuple[str, Any]]:
        for child in chain(manager.get_child_managers(), _of_members(manager)):
            with contextlib.suppress(Unwatchable):
                yield child.get_source(), self.value_of(child)
            yield from self._reached(child)


class Unwatchable(Exception):
    pass


class Watch:
    """All that the guards read, as it is now."""

    def __init__(self, guards: Guards) -> None:
        self._value_of, root, scope = guards.value_of, guards.manager.root, guards.scope
        self._keys: dict[int, tuple[dict, set[Any]]] = {}
        self._orders: dict[int, Callable[[], bool]] = {}
        self._snapshot = Snapshot()
        self._snapshot.add_word(ctypes.addressof(changes))
        global_state = root.clone_manager(lambda each: each is root)  # such as the grad mode
        self._checks: list[Callable[[], Any]] = [partial(global_state.check, scope)]
        self._checks += [partial(guard, scope) for guard in root.get_epilogue_lambda_guards()]
        self._visit_children(root, scope)
        self._watch_assumptions(guards.assumptions)
        self._dicts = WatchedDicts(self._keys.values())
        self._checks = [self._snapshot.check(), *self._checks, *self._orders.values()]

    def is_untouched(self) -> bool:
        return all(map(call, self._checks))

    def _visit(self, manager: Any, value: Any) -> None:
        if isinstance(value, types.MappingProxyType):
            [value] = gc.get_referents(value)
        if is_mutable_class(type(value)):  # Its class can be exchanged.
            self._compare(value, "__class__", type(value))
        if isinstance(value, torch.Tensor):
            self._watch_tensor(value)
        for guard in manager.get_leaf_guards():
            name = type(guard).__name__
            if name in _SETTLED or (name == "EQUALS_MATCH" and is_immutable(value)):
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
            for child in _of_members(manager):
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
                self._snapshot.add_instance_dict(value)
            elif way == "TypeMRO":
                self._compare(value, "__mro__", found)
            elif way.startswith(("Code", "Func")) and not inspect.isroutine(value):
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
                self._orders[id(value)] = partial(has_members, value, list(value))
            return self._keys.setdefault(id(value), (value, set()))[1]
        if type(value) is list:
            self._snapshot.add_list(value)
        elif type(value) in (set, deque):
            self._checks.append(partial(has_members, value, list(value)))
        elif not isinstance(value, tuple | frozenset | str):
            raise Unwatchable(type(value).__name__)
        return set()

    def _watch_attribute(self, owner: Any, name: str, found: Any) -> None:
        if name in _FIXED_OR_WATCHED.get(type(owner), ()):
            return
        static = inspect.getattr_static(owner, name, self)
        is_plain = static is found or isinstance(static, _PLAIN_DESCRIPTORS)
        is_slot = isinstance(static, types.MemberDescriptorType) and not isinstance(owner, type)
        is_plain = is_plain or (is_slot and self._snapshot.add_reference(owner, found))
        if not is_plain or inspect.isfunction(type(owner).__getattribute__):
            self._compare(owner, name, found)  # a cell, a property, or from __getattr__
            return
        for kind in chain(type(owner).__mro__, owner.__mro__ if isinstance(owner, type) else ()):
            if is_mutable_class(kind):
                self._watch_members(dict_of(kind)).add(name)
        for kind in (owner, type(owner)):  # Its bases can be exchanged.
            if isinstance(kind, type) and is_mutable_class(kind):
                self._compare(kind, "__mro__", kind.__mro__)
        if hasattr(owner, "__dict__") and not isinstance(owner, type):
            self._watch_members(vars(owner)).add(name)
            self._snapshot.add_instance_dict(owner)

    def _watch_tensor(self, tensor: torch.Tensor) -> None:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if not (is_plain and tensor.layout == torch.strided and tensor.dim() <= MOST_AXES):
            raise Unwatchable("a tensor")
        self._snapshot.add_tensor(tensor)
        if tensor._backward_hooks is not None:
            self._watch_members(tensor._backward_hooks)

    def _compare(self, owner: Any, name: str, value: Any) -> None:
        is_stored = name in ("__class__", "__mro__") or isinstance(owner, types.CellType)
        if is_stored and self._snapshot.add_reference(owner, value):
            return
        if not _has_attribute(owner, name, value):  # It is a new object each time.
            raise Unwatchable(name)
        self._checks.append(partial(_has_attribute, owner, name, value))

    def _watch_assumptions(self, assumptions: Assumptions) -> None:
        ordered = [each for each, _ in assumptions.orders]
        for namespace in chain(assumptions.namespaces, assumptions.empty, ordered):
            self._watch_members(namespace)
        for namespace, key, _ in assumptions.entries:
            self._watch_members(namespace).add(key)
        for owner, name, value in assumptions.attributes:
            if isinstance(owner, types.CellType):  # Every function is watched.
                self._compare(owner, name, value)


def _of_members(manager: Any) -> list[Any]:
    """The managers of a dict's keys and values, where the guards read those by position."""
    if not isinstance(manager, DictGuardManager):
        return []
    pairs = manager.get_key_value_managers().values()
    return [child for child in chain.from_iterable(pairs) if child is not None]


@cache
def _compiled(source: str) -> types.CodeType:
    """Dynamo names each object by the Python expression that gives it."""
    return compile(source, "<guard>", "eval")


# Dynamo's expressions for these give a copy, or the object before.
_UNNAMED: dict[str, Callable[[Any], Any]] = {
    "TypeDict": dict_of,
    "FuncDefaults": attrgetter("__defaults__"),
    "FuncKwDefaults": attrgetter("__kwdefaults__"),
}


def _has_attribute(owner: Any, name: str, value: Any) -> bool:
    return getattr(owner, name, _has_attribute) is value
