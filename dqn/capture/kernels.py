"""Binds a recorded operator to its memory, as calls that take no arguments.

Any operator can run as itself. The commonest have a NumPy form too, whose call costs a fifth as
much. Each form takes the result and then the operator's own arguments, or declines with None.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from dqn.capture.recording import convert

Call = Callable[[], Any]
Calls = list[Call] | None

SMALL = 32_768  # Past this many results, PyTorch uses threads and its dearer call hardly shows.


def bind(
    operator: Any, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]
) -> list[Call]:
    """`results` holds None where nothing reads one, and is empty for an operator in place."""
    name = operator.overloadpacket.__name__
    if name == "_foreach_copy_":
        copy = torch.ops.aten.copy_.default
        return [call for pair in zip(*args[:2], strict=True) for call in bind(copy, pair, {}, [])]
    if name in ("clone", "_to_copy"):
        return bind(torch.ops.aten.copy_.default, [results[0], args[0]], {}, [])
    if calls := _in_numpy(name, args, kwargs, results):
        return calls
    if not results:
        return [partial(operator.op, *args, **kwargs)]
    # Losses that reduce to one number use their `out` as scratch space, and would resize it.
    if (variant := _out_variant(operator)) and all(x is not None and x.dim() for x in results):
        names = [argument.name for argument in variant._schema.arguments if argument.is_out]
        return [partial(variant.op, *args, **kwargs, **dict(zip(names, results, strict=True)))]
    return [partial(_run_and_copy, partial(operator.op, *args, **kwargs), results)]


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


def _in_numpy(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]
) -> Calls:
    form = NUMPY_FORMS.get(name.removesuffix("_"))
    if form is None or (kwargs and form is not _copy):
        return None
    tensors = [results[0] if results else args[0], *filter(torch.is_tensor, args)]
    if not 0 < tensors[0].numel() <= SMALL or any(x.dtype == torch.bfloat16 for x in tensors):
        return None
    return form(*convert([tensors[0], *args], Tensor, Tensor.numpy))


def _copy(out: Array, _: Array, source: Array, non_blocking: bool = False) -> Calls:
    return [partial(out.__setitem__, ..., source)]


def _elementwise(ufunc: np.ufunc, out: Array, *operands: Any) -> Calls:
    dtype, *others = {x.dtype for x in operands if isinstance(x, Array)}
    compares = out.dtype == bool and dtype.kind == "f"
    # The libraries promote mixed types differently.
    if others or len(operands) != ufunc.nin or not (compares or out.dtype == dtype != np.bool_):
        return None
    # NumPy starts several times sooner where all shapes are the same, or empty.
    flat = [
        x.reshape(()) if x.size == 1 else np.broadcast_to(x, out.shape).squeeze()
        for x in map(partial(np.asarray, dtype=dtype), operands)
    ]
    if ufunc in (np.maximum, np.minimum):  # The quicker call is deprecated for these two.
        return [partial(ufunc, *flat, out=out.squeeze())]
    return [partial(ufunc, *flat, out.squeeze())]


def _clamp(out: Array, x: Array, low: Any = None, high: Any = None) -> Calls:
    calls: list[Call] = []
    for ufunc, bound in ((np.maximum, low), (np.minimum, high)):
        if bound is not None:
            # NumPy vectorises these two only between whole arrays.
            bound = bound if isinstance(bound, Array) else np.full_like(out, bound)
            if not (step := _elementwise(ufunc, out, out if calls else x, bound)):
                return None
            calls += step
    return calls


def _addcmul(out: Array, x: Array, first: Array, second: Array) -> Calls:
    product = np.empty_like(out)
    multiply = _elementwise(np.multiply, product, first, second)
    add = _elementwise(np.add, out, x, product)
    return multiply and add and multiply + add


def _matmul(out: Array, left: Array, right: Array) -> Calls:
    """Each seed's product is a call of its own to BLAS, so it rounds alike wherever it lies."""
    if len(out) == 1 and left.ndim == 3 and out.flags.c_contiguous:
        return [partial(left[0].dot, right[0] if right.ndim == 3 else right, out[0])]
    return [partial(np.matmul, left, right, out)]


def _baddbmm(out: Array, bias: Array, left: Array, right: Array) -> Calls:
    if np.may_share_memory(out, bias):
        return None
    product, add = _matmul(out, left, right), _elementwise(np.add, out, out, bias)
    return product and add and product + add


def _sum(out: Array, x: Array, axes: Sequence[int] = (), keepdim: bool = False) -> Calls:
    """A product with ones, which is much quicker than NumPy's sum along a short axis."""
    if x.ndim < 3 or x.dtype.kind != "f" or len(axes or ()) != 1 or axes[0] % x.ndim == 0:
        return None
    ones = np.ones(x.shape[axes[0]], x.dtype)
    return _matmul(out.squeeze(axes[0]) if keepdim else out, np.moveaxis(x, axes[0], -1), ones)


def _mean(out: Array, x: Array, *axes: Any) -> Calls:
    total = _sum(out, x, *axes)
    divide = _elementwise(np.divide, out, out, x.size // out.size)
    return total and divide and total + divide


def _argmax(out: Array, x: Array, axis: int | None = None, keepdim: bool = False) -> Calls:
    return [partial(x.argmax, axis, out, keepdims=keepdim)]


def _index_select(out: Array, table: Array, axis: int, index: Array) -> Calls:
    return [partial(table.take, index, axis, out)] if table.flags.c_contiguous else None


# Only what IEEE 754 rounds exactly, so that no result depends on its place in an array.
_UFUNCS = {
    "abs": np.absolute,
    "add": np.add,
    "div": np.divide,
    "gt": np.greater,
    "lt": np.less,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "sub": np.subtract,
}
NUMPY_FORMS: dict[str, Callable[..., Calls]] = {
    **{name: partial(_elementwise, ufunc) for name, ufunc in _UFUNCS.items()},
    "addcmul": _addcmul,
    "argmax": _argmax,
    "baddbmm": _baddbmm,
    "bmm": _matmul,
    "clamp": _clamp,
    "copy": _copy,
    "embedding": lambda out, table, index, *_: _index_select(out, table, 0, index),
    "index_select": _index_select,
    "mean": _mean,
    "relu": lambda out, x: _clamp(out, x, 0),
    "rsub": lambda out, *operands: _elementwise(np.subtract, out, *operands[::-1]),
    "sum": _sum,
}
