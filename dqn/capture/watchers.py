"""Counts the changes to chosen dicts, and to any function's code, through CPython's watchers.

Python calls a watcher in the middle of its own work, where no Python code may run. So the two are
a few lines of machine code.
"""

import atexit
import ctypes
import weakref
from collections.abc import Iterable
from functools import cache
from typing import Any

from dqn.capture.native.machine import this_machine

changes = ctypes.c_int64()
_keys_of: dict[int, set[Any]] = {}  # by a dict's address: the keys whose values matter

# Event 1 comes before a key is given a value. The others, such as a new key, always count.
_ON_DICT = """
define i32 @on_dict(i32 %event, ptr %dict, ptr %key, ptr %value) {{
%address = call ptr {PyLong_FromVoidPtr}(ptr %dict)
%keys = call ptr {PyDict_GetItem}(ptr {keys_of}, ptr %address)
call void {Py_DecRef}(ptr %address)
%is_forgotten = icmp eq ptr %keys, null
br i1 %is_forgotten, label %end, label %watched
watched:
%is_new_value = icmp eq i32 %event, 1
br i1 %is_new_value, label %new_value, label %count
new_value:
%found = call i32 {PySet_Contains}(ptr %keys, ptr %key)
%matters = icmp ne i32 %found, 0
br i1 %matters, label %guarded, label %end
guarded:
%old = call ptr {PyDict_GetItem}(ptr %dict, ptr %key)
%is_same = icmp eq ptr %old, %value
br i1 %is_same, label %end, label %count
"""
# Events 0 and 1 make and destroy a function. The rest change its code or its defaults.
_ON_FUNCTION = """
define i32 @on_function(i32 %event, ptr %function, ptr %value) {{
%matters = icmp sgt i32 %event, 1
br i1 %matters, label %count, label %end
"""
_COUNT = """
count:
%before = atomicrmw add ptr {changes}, i64 1 monotonic
br label %end
end:
ret i32 0
}}
"""
_CALLED = ("PyLong_FromVoidPtr", "PyDict_GetItem", "Py_DecRef", "PySet_Contains")


class WatchedDicts:
    """For as long as this lives, `changes` rises with each change to those keys of those dicts."""

    def __init__(self, keys: Iterable[tuple[dict, set[Any]]]) -> None:
        self.keys = list(keys)
        watch, watcher = ctypes.pythonapi.PyDict_Watch, _dict_watcher()
        for each, its_keys in self.keys:
            _keys_of.setdefault(id(each), set()).update(its_keys)
            watch(watcher, ctypes.py_object(each))
        _alive.add(self)
        wanted = {id(each) for watched in _alive for each, _ in watched.keys}
        for address in _keys_of.keys() - wanted:
            del _keys_of[address]


_alive: weakref.WeakSet[WatchedDicts] = weakref.WeakSet()


@cache
def _dict_watcher() -> int:
    api = ctypes.pythonapi
    addresses = {name: ctypes.cast(getattr(api, name), ctypes.c_void_p).value for name in _CALLED}
    addresses |= {"changes": ctypes.addressof(changes), "keys_of": id(_keys_of)}
    pointers = {name: f"inttoptr (i64 {address} to ptr)" for name, address in addresses.items()}
    text = (_ON_DICT + _COUNT + _ON_FUNCTION + _COUNT).format(**pointers)
    on_dict, on_function = this_machine().define(text, ["on_dict", "on_function"])
    # They are cleared before their code is freed.
    watcher = api.PyFunction_AddWatcher(ctypes.c_void_p(on_function))
    atexit.register(api.PyFunction_ClearWatcher, watcher)
    watcher = api.PyDict_AddWatcher(ctypes.c_void_p(on_dict))
    atexit.register(api.PyDict_ClearWatcher, watcher)
    return watcher
