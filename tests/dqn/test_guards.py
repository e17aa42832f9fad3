"""A change of any kind reaches a captured function, long after its guards have stopped running."""

import collections
import functools
import gc
import os
import types
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn

from dqn.capture import Captured, guards, snapshot

CPU = torch.device("cpu")
GLOBAL = calls = 0


def helper(x, factor=2.0, *, shift=1.0):
    return x * factor + shift


def world():
    """A function that reads state of every kind, and a change to each."""

    class Base:
        inherited = 3.0

    class OtherBase:
        inherited = 30.0

    class Settings(Base):
        shared = 5.0

        def method(self):
            return 7.0

    class OtherSettings(Settings):
        def method(self):
            return 70.0

    class Slotted:
        __slots__ = ("value",)

    it, slotted, module = Settings(), Slotted(), types.ModuleType("settings")
    it.own, it.items, it.table, it.names = 11.0, [1.0, 2.0], {"a": 1.0}, {"a"}
    it.ordered, it.queue = collections.OrderedDict(a=1.0, b=2.0), collections.deque([1.0])
    it.tensor, it.layer = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), nn.Linear(2, 2)
    it.helper = types.FunctionType(helper.__code__, globals(), argdefs=(2.0,))
    it.helper.__kwdefaults__, it.partial = {"shift": 1.0}, functools.partial(helper, factor=3.0)
    slotted.value, module.value, enclosed, it.unread = 13.0, 17.0, 19.0, 0

    def function(x):
        numbers = [it.inherited, it.shared, it.method(), it.own, slotted.value, module.value]
        numbers += [enclosed, GLOBAL, getattr(it, "optional", 0.0), *it.items, *it.queue]
        numbers += [*it.table.values(), *it.ordered.values(), len(it.names)]
        numbers += [it.layer.weight.requires_grad, torch.is_grad_enabled()]
        total = sum(number * 1.1**position for position, number in enumerate(numbers))
        return it.helper(x) + it.partial(x) + it.layer(x) + it.tensor[0].float() + total

    def enclose():
        nonlocal enclosed
        enclosed = 190.0

    def set_to(owner, name, value):
        return lambda: setattr(owner, name, value)

    return function, it, {
        "attribute": set_to(it, "own", 110.0),
        "new attribute": set_to(it, "optional", 1.0),
        "attribute that hides the class's": set_to(it, "shared", 50.0),
        "class attribute": set_to(Settings, "shared", 50.0),
        "inherited attribute": set_to(Base, "inherited", 30.0),
        "override": set_to(Settings, "inherited", 30.0),
        "method": set_to(Settings, "method", lambda self: 70.0),
        "class": set_to(it, "__class__", OtherSettings),
        "bases": set_to(Settings, "__bases__", (OtherBase,)),
        "instance dict": set_to(it, "__dict__", {**vars(it), "own": 110.0}),
        "slot": set_to(slotted, "value", 130.0),
        "module": set_to(module, "value", 170.0),
        "global": lambda: globals().update(GLOBAL=1),
        "cell": enclose,
        "code": set_to(it.helper, "__code__", (lambda x, factor, *, shift: -x).__code__),
        "defaults": set_to(it.helper, "__defaults__", (20.0,)),
        "keyword defaults": lambda: it.helper.__kwdefaults__.update(shift=10.0),
        "partial": lambda: it.partial.keywords.update(factor=30.0),
        "list order": it.items.reverse,
        "list length": lambda: it.items.extend([1.0] * 100),
        "dict value": lambda: it.table.update(a=10.0),
        "dict key": lambda: it.table.update(b=10.0),
        "dict order": lambda: it.ordered.move_to_end("a"),
        "deque": lambda: it.queue.append(5.0),
        "set": lambda: it.names.add("b"),
        "tensor": set_to(it, "tensor", torch.zeros(2, 2)),
        "tensor data": set_to(it.tensor, "data", torch.zeros(2, 2)),
        "tensor strides": it.tensor.t_,
        "tensor type": set_to(it.tensor, "data", it.tensor.view(torch.int32)),
        "tensor memory": lambda: it.tensor.share_memory_().zero_(),
        "frozen": lambda: it.layer.requires_grad_(False),
        "hook": lambda: it.layer.register_forward_hook(lambda _, x, y: -y),
        "forward": set_to(it.layer, "forward", torch.neg),
        "grad mode": lambda: torch.set_grad_enabled(False),
    }  # fmt: skip


@pytest.mark.parametrize("name", world()[2])
def test_a_late_change_is_followed(name, monkeypatch):
    monkeypatch.setitem(globals(), "GLOBAL", 0)
    function, _, changes = world()
    captured, x = Captured(function, CPU), np.array([1, 2], np.float32)
    with torch.enable_grad():
        for _ in range(3):
            before = captured(x).clone()
        assert captured._traced._guards.is_untouched()
        changes[name]()
        torch.testing.assert_close(captured(x), function(torch.from_numpy(x)))
        assert not torch.allclose(captured(x), before)


def test_the_guards_rest_while_only_what_they_never_read_changes(monkeypatch):
    function, it, changes = world()
    captured, x, runs = Captured(function, CPU), np.ones(2, np.float32), []
    hold = guards.Guards.hold
    monkeypatch.setattr(guards.Guards, "hold", lambda self: runs.append(1) or hold(self))
    torch.testing.assert_close(1, 1)  # Its first call imports, which adds to watched modules.
    for number in range(2, 50):
        it.unread = globals()["calls"] = number
        it.tensor += 1
        torch.testing.assert_close(captured(x), function(torch.from_numpy(x)))
    assert snapshot.works_here() and len(runs) == 2

    for name in ("attribute", "tensor data"):
        changes[name]()
        for _ in range(3):
            torch.testing.assert_close(captured(x), function(torch.from_numpy(x)))
    assert (captured.changes, captured.given_up) == (2, None)


def test_a_late_gradient_hook_is_called():
    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(torch.abs).remove()  # The tensor now has its dict of hooks already.
    captured = Captured(lambda x: torch.autograd.grad((x * weight).sum(), weight)[0], CPU)
    assert [captured(np.ones(1, np.float32)).item() for _ in range(5)] == [1] * 5
    weight.register_hook(torch.neg)
    with warnings.catch_warnings(action="ignore"):
        assert captured(np.ones(1, np.float32)).item() == -1


def test_where_snapshots_do_not_work_the_guards_always_run(monkeypatch):
    monkeypatch.setattr(guards, "works_here", lambda: False)
    settings = {"factor": 2.0}
    captured = Captured(lambda x: x * settings["factor"], CPU)
    assert [captured(np.ones(1, np.float32)).item() for _ in range(5)] == [2] * 5
    assert not captured._traced._guards.is_untouched()
    settings["factor"] = 3.0
    assert captured(np.ones(1, np.float32)).item() == 3


def unguarded(patch):
    """The same for what Dynamo reads, and makes no guard for."""
    enclosed, settings = 2.0, types.SimpleNamespace()

    class Base:
        def method(self):
            return enclosed

    class Made(Base):
        pass

    first, second, layer, it = Made(), Made(), nn.Tanh(), Made()
    settings.chosen = first

    def function(x):
        try:
            late = it.late
        except AttributeError:
            late = 0.0
        number = Made().method() + late + (settings.chosen is second) + abs(-3)
        return layer(x) + number + float(os.getenv("DQN_TEST_FACTOR", "1"))

    def enclose():
        nonlocal enclosed
        enclosed = 20.0

    return function, [
        enclose,
        lambda: setattr(Base, "method", lambda self: 5.0),
        lambda: setattr(Made, "method", lambda self: 7.0),
        lambda: setattr(Made.method, "__code__", (lambda self: 9.0).__code__),
        lambda: setattr(it, "late", 11.0),
        lambda: setattr(settings, "chosen", second),
        lambda: patch.setitem(globals(), "abs", lambda x: x),
        lambda: patch.setenv("DQN_TEST_FACTOR", "13"),
        lambda: patch.setitem(nn.modules.module._global_forward_hooks, 0, lambda _, x, y: -y),
    ]


def test_a_change_that_dynamo_has_no_guard_for_is_followed(monkeypatch):
    function, changes = unguarded(monkeypatch)
    x = np.ones(1, np.float32)
    for change in changes:
        captured = Captured(function, CPU)
        for _ in range(3):
            before = captured(x).clone()
        assert captured._traced._guards.is_untouched()
        change()
        assert captured(x) == pytest.approx(function(torch.from_numpy(x))) != before


def test_a_graph_is_freed_with_its_function():
    captured = Captured(lambda x: x + 1, CPU)
    captured(np.ones(1, np.float32))
    graph = weakref.ref(captured._traced._graph)
    del captured
    gc.collect()
    assert graph() is None
