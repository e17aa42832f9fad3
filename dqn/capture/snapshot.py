"""Notices a change to an object by comparing the few words of memory that hold its state.

To ask Python and PyTorch for each tensor's shape and address takes as long as a small update. Only
the memory of objects that are kept alive here is read, and `works_here` tries each kind of change
on this Python and this PyTorch before any snapshot is trusted.
"""

import ctypes
import types
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.capture.native.machine import this_machine

WORD = 8
MOST_AXES = 5  # PyTorch keeps the sizes of more elsewhere.
_TENSOR_STATE = range(2, 22)  # the words of a TensorImpl that follow its reference counts
_AUTOGRAD_WORDS = 24  # of an AutogradMeta

# The table holds an address and its word, then the next pair, then null. An address comes after the
# pointer that leads to it, so memory that has been freed is never reached.
_COMPARE = """
define i32 @is_unchanged(ptr %table) nounwind {
start:
br label %next
next:
%entry = phi ptr [%table, %start], [%following, %compare]
%address = load ptr, ptr %entry
%finished = icmp eq ptr %address, null
br i1 %finished, label %end, label %compare
compare:
%second = getelementptr i64, ptr %entry, i64 1
%following = getelementptr i64, ptr %entry, i64 2
%before = load i64, ptr %second
%now = load i64, ptr %address
%is_same = icmp eq i64 %before, %now
br i1 %is_same, label %next, label %end
end:
%result = phi i32 [1, %next], [0, %compare]
ret i32 %result
}
"""


class Snapshot:
    def __init__(self) -> None:
        self._words: dict[int, int] = {}  # by address
        self._alive: list[Any] = []  # so that no other object can come to have their addresses

    def add_word(self, address: int) -> int:
        return self._words.setdefault(address, _read(address, 1)[0])

    def add_reference(self, owner: Any, value: Any) -> bool:
        """A class, a slot or a cell's content. False if `owner` itself does not point to it."""
        self._alive += owner, value
        places = _find(id(owner), type(owner).__basicsize__ // WORD, id(value))
        return bool([self.add_word(address) for address in places])

    def add_instance_dict(self, owner: Any) -> None:
        self._alive += owner, vars(owner)
        if address := _dict_pointer(owner):
            self.add_word(address)

    def add_list(self, items: list) -> None:
        self._alive += items, *items
        length = self.add_word(start := id(items) + object.__basicsize__)
        first = self.add_word(start + WORD)
        for position in range(length):
            self.add_word(first + WORD * position)

    def add_tensor(self, tensor: Tensor) -> None:
        """Its class, hooks, shape, strides, type and address, and whether it wants a gradient."""
        self._alive += tensor, (storage := tensor.untyped_storage())
        for position in range(1, torch._C.TensorBase.__basicsize__ // WORD):
            self.add_word(id(tensor) + WORD * position)
        state = {at: self.add_word(tensor._cdata + WORD * at) for at in _TENSOR_STATE}
        self.add_word(storage._cdata + _layout().address)
        if autograd := state[_layout().autograd]:
            self.add_word(autograd + _layout().requires_grad)

    def check(self) -> Callable[[], int]:
        """A function that says whether all these words are as they were."""
        table = np.array([*self._words.items(), (0, 0)], np.uint64)
        check = partial(_compare(), ctypes.c_void_p(table.ctypes.data))
        check.kept_alive = self._alive, table  # type: ignore[attr-defined]
        return check


@cache
def works_here() -> bool:
    def new_data(make: Callable[[Tensor], Tensor]) -> Callable[[Tensor], None]:
        return lambda x: setattr(x, "data", make(x))

    def tensor() -> Tensor:
        return torch.zeros([3] * MOST_AXES).requires_grad_().requires_grad_(False)

    def instance() -> Any:
        return type("Instance", (), {})()

    add_tensor, add_list = Snapshot.add_tensor, Snapshot.add_list
    trials: list[tuple[Any, Any, Callable[[Any], Any]]] = [
        (tensor, add_tensor, lambda x: x.transpose_(-1, -2)),
        (tensor, add_tensor, lambda x: x.requires_grad_()),
        (tensor, add_tensor, lambda x: x.untyped_storage().resize_(10_000)),
        (tensor, add_tensor, new_data(torch.clone)),
        (tensor, add_tensor, new_data(lambda x: x[..., :2])),
        (tensor, add_tensor, new_data(lambda x: x.view(torch.int32))),
        (lambda: torch.zeros(3)[:2], add_tensor, lambda x: x.as_strided_([2], [1], 1)),
        (lambda: tensor().requires_grad_(), add_tensor, lambda x: x.register_hook(torch.neg)),
        (lambda: [1, 2], add_list, lambda x: x.reverse()),
        (lambda: [1, 2], add_list, lambda x: x.pop()),
        (instance, Snapshot.add_instance_dict, lambda x: setattr(x, "__dict__", {})),
    ]
    try:
        return ctypes.sizeof(ctypes.c_void_p) == WORD and all(_notices(*each) for each in trials)
    except ValueError:  # from `_layout`
        return False


def _notices(make: Callable[[], Any], add: Callable[..., None], change: Callable[..., Any]) -> bool:
    add(snapshot := Snapshot(), thing := make())
    is_unchanged = snapshot.check()
    before = is_unchanged()
    change(thing)
    return bool(before) and not is_unchanged()


@cache
def _layout() -> types.SimpleNamespace:
    """Where PyTorch keeps three things, found by changing a tensor."""
    probe = torch.zeros(2)
    storage = probe.untyped_storage()._cdata
    [address] = _find(storage, 3, probe.data_ptr())
    [autograd] = _changed_by(probe.requires_grad_, probe._cdata, _TENSOR_STATE.stop)
    start = _read(probe._cdata + WORD * autograd, 1)[0]
    [flag] = _changed_by(partial(probe.requires_grad_, False), start, _AUTOGRAD_WORDS)
    return types.SimpleNamespace(
        address=address - storage, autograd=autograd, requires_grad=WORD * flag
    )


def _changed_by(change: Callable[[], Any], start: int, count: int) -> list[int]:
    before = _read(start, count)
    change()
    return [at for at, word in enumerate(_read(start, count)) if word != before[at]]


def _find(start: int, count: int, word: int) -> list[int]:
    return [start + WORD * at for at, each in enumerate(_read(start, count)) if each == word]


def _read(start: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(start))


_dict_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("_PyObject_GetDictPtr", ctypes.pythonapi)
)


@cache
def _compare() -> Callable[..., int]:
    """It keeps the interpreter's lock, so that no other thread frees what it is about to read."""
    [address] = this_machine().define(_COMPARE, ["is_unchanged"])
    return ctypes.PYFUNCTYPE(ctypes.c_int)(address)
