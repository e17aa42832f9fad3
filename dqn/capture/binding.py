"""Binds recorded operators to their memory, as calls that take no arguments.

Any operator can run as itself. The commonest have a `native` kernel too, which costs no call.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dqn.capture.native import indexing, kernel_for
from dqn.capture.native.loops import Kernel
from dqn.capture.native.machine import this_machine
from dqn.capture.recording import found, name_of

Call = Callable[[], Any]

SMALL = 32_768  # Past this many numbers PyTorch uses its threads, and a native kernel has one.


class Bound(NamedTuple):
    operator: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: Sequence[Any]  # None where nothing reads one; empty for an operator in place
    run: Call | Kernel


def bind(
    operator: Any, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]
) -> list[Bound]:
    if name_of(operator) == "_foreach_copy_":
        copy = torch.ops.aten.copy_.default
        return [call for pair in zip(*args[:2], strict=True) for call in bind(copy, pair, {}, [])]
    return [Bound(operator, args, kwargs, results, _quickest(operator, args, kwargs, results))]


def link(bound: Sequence[Bound]) -> list[Call]:
    """Compiles the native kernels, and makes one call of each unbroken row of them."""
    machine = this_machine()
    runs: list[Any] = [each.run for each in bound]
    machine.compile([run for run in runs if isinstance(run, Kernel)])
    calls: list[Call] = []
    for is_native, group in groupby(runs, lambda run: isinstance(run, Kernel)):
        row = list(group)
        calls += [machine.in_turn(row)] if is_native else row
    return calls


def _quickest(
    operator: Any, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]
) -> Call | Kernel:
    name = name_of(operator)
    touched = args[1:] if name in indexing.KERNELS else args  # A lookup skips most of its table.
    is_large = any(x.numel() > SMALL for x in found([touched, results], Tensor))
    wants_threads = is_large and torch.get_num_threads() > 1
    if not wants_threads and (kernel := kernel_for(name, args, kwargs, results)):
        return kernel
    if name in ("clone", "_to_copy"):
        return partial(results[0].copy_, args[0])
    if not results:
        return partial(operator.op, *args, **kwargs)
    # Losses that reduce to one number use their `out` as scratch space, and would resize it.
    if (variant := _out_variant(operator)) and all(x is not None and x.dim() for x in results):
        names = [argument.name for argument in variant._schema.arguments if argument.is_out]
        return partial(variant.op, *args, **kwargs, **dict(zip(names, results, strict=True)))
    return partial(_run_and_copy, partial(operator.op, *args, **kwargs), results)


@cache
def _out_variant(operator: Any) -> Any:
    """The overload that writes into a given tensor, unless it would only make one and copy it."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in overload._schema.arguments if not x.is_out]

    for name in operator.overloadpacket.overloads():
        variant = getattr(operator.overloadpacket, name)
        outs = [str(x.type) for x in variant._schema.arguments if x.is_out]
        if set(outs) == {"Tensor"} and inputs(variant) == inputs(operator):
            return None if torch.Tag.generated in variant.tags else variant
    return None


def _run_and_copy(call: Call, results: Sequence[Tensor | None]) -> None:
    values = call()
    for result, value in zip(results, [values] if torch.is_tensor(values) else values, strict=True):
        if result is not None:
            result.copy_(value)
