"""Operators that treat each place of a tensor alone.

A formula has its operator's name and arguments. Naming one in FORMULAS also lets a tape write its
result over an input, so it must read no other place than the one that it writes.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from dqn.capture.native.functions import exp, log, sigmoid, tanh
from dqn.capture.native.loops import Kernel
from dqn.capture.native.values import (
    TYPES,
    Value,
    accepts,
    alike,
    intrinsic,
    maximum,
    minimum,
    multiply_add,
    only_if,
    where,
)

ARITHMETIC = (torch.float32, torch.float64, torch.int64)


def adam(code: Kernel, _: Any, *lists: list[Tensor], **options: Any) -> None:
    """`torch._fused_adam_` on one tensor, with none of its variants."""
    only_if(len(lists[0]) == 1 and lists[0][0].dtype == torch.float32)
    lr, beta1, beta2, eps = (options.pop(name) for name in ("lr", "beta1", "beta2", "eps"))
    only_if(
        isinstance(lr, Tensor) and all(not torch.is_tensor(x) and not x for x in options.values())
    )
    [weights], [gradient], [mean], [mean_square], _, [count] = lists
    steps, rate = (code.view(x.view(())).load().to(torch.float64) for x in (count, lr))
    rate = (rate / (1 - intrinsic("pow", beta1, steps))).to(weights.dtype)
    unbias = (1 / intrinsic("sqrt", 1 - intrinsic("pow", beta2, steps))).to(weights.dtype)
    for w, g, m, v in code.vectors([weights, gradient, mean, mean_square]):
        slope = g.load()
        m.store(first := _lerp(m.load(), slope, 1 - beta1))
        v.store(second := multiply_add(slope * (1 - beta2), slope, v.load() * beta2))
        w.store(w.load() - rate * first / multiply_add(intrinsic("sqrt", second), unbias, eps))


def _apply(
    formula: Callable[..., Value], code: Kernel, out: Tensor, *args: Any, **kwargs: Any
) -> None:
    only_if(accepts(formula, *args, **kwargs))
    dtype = torch.result_type(*args) if formula in COMPARISONS.values() else out.dtype
    tensors = [x for x in args if isinstance(x, Tensor)]
    only_if(tensors and all(x.dtype in TYPES for x in tensors))
    only_if(
        dtype in ARITHMETIC and all(torch.promote_types(x.dtype, dtype) == dtype for x in tensors)
    )
    only_if(all(x.dim() <= out.dim() for x in tensors))  # or else it is a loss that reduces
    only_if(all(x == x for x in args if isinstance(x, float)))  # NaN has rules of its own.
    for to, *views in code.vectors([out, *(x.expand_as(out) for x in tensors)]):
        values = (view.load().to(dtype) for view in views)
        to.store(formula(*(next(values) if isinstance(x, Tensor) else x for x in args), **kwargs))


def _clamp(x: Value, low: Any = None, high: Any = None) -> Value:
    if low is not None:
        x = maximum(x, low) if isinstance(low, Value) else where(x < low, low, x)
    if high is not None:
        x = minimum(x, high) if isinstance(high, Value) else where(x > high, high, x)
    return x


def _lerp(start: Value, end: Value, weight: Any) -> Value:
    """From the nearer end, so that the weights 0 and 1 are exact."""
    weight = weight if isinstance(weight, Value) else start.code.constant(weight, start.dtype)
    is_near = weight < 0.5
    return multiply_add(where(is_near, weight, weight - 1), end - start, where(is_near, start, end))


def _huber(x: Value, target: Value, reduction: int = 1, delta: float = 1.0) -> Value:
    size = intrinsic("fabs", x - target)
    return where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta))


def _huber_backward(
    gradient: Value, x: Value, target: Value, reduction: int, delta: float
) -> Value:
    only_if(reduction == 0)
    return gradient * _clamp(x - target, -delta, delta)


def _smooth_l1(x: Value, target: Value, reduction: int = 1, beta: float = 1.0) -> Value:
    only_if(beta > 0)
    return _huber(x, target, reduction, beta) / beta


def _smooth_l1_backward(
    gradient: Value, x: Value, target: Value, reduction: int, beta: float
) -> Value:
    only_if(beta > 0)
    return _huber_backward(gradient, x, target, reduction, beta) / beta


def _mse_backward(gradient: Value, x: Value, target: Value, reduction: int) -> Value:
    only_if(reduction == 0)
    return (x - target) * 2 * gradient


def _power(x: Any, exponent: Any) -> Value:
    """A square's gradient has the power 1."""
    if isinstance(x, Value) and not isinstance(exponent, Value):
        if exponent in (1, 2, 3):
            return reduce(operator.mul, [x] * int(exponent))
        if exponent == 0.5:
            return intrinsic("sqrt", x)
    x, exponent = alike(x, exponent)
    only_if(x.dtype == torch.float64)  # It takes a call for each lane, so PyTorch's is quicker.
    return intrinsic("pow", x, exponent)


def _nan_to_num(x: Value, nan: float | None = None) -> Value:
    only_if(x.dtype.is_floating_point)
    largest = torch.finfo(x.dtype).max
    return where(x.differs(x), nan or 0, _clamp(x, -largest, largest))


def _remainder(x: Value, divisor: Any) -> Value:
    only_if(isinstance(divisor, int) and divisor > 0)
    rest = x.remainder_towards_zero(divisor)
    return where(rest < 0, rest + divisor, rest)


def _floor_divide(x: Value, divisor: Any) -> Value:
    return (x - _remainder(x, divisor)).quotient_towards_zero(divisor)


def _shift_right(x: Value, bits: Any) -> Value:
    only_if(isinstance(bits, int) and 0 <= bits < 64)
    return x >> bits


def _silu_backward(gradient: Value, x: Value) -> Value:
    share = sigmoid(x)
    return gradient * share * multiply_add(x, 1 - share, 1)


COMPARISONS: dict[str, Callable[..., Value]] = {
    "eq": lambda x, y: (x <= y) & (x >= y),
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "lt": operator.lt,
    "ne": lambda x, y: x.differs(y),
}
FORMULAS: dict[str, Callable[..., Value]] = {
    **COMPARISONS,
    "__rshift__": _shift_right,
    "abs": lambda x: intrinsic("fabs", x),
    "add": lambda x, y, alpha=1: x + y * alpha,
    "addcmul": lambda x, y, z, value=1: x + y * value * z,
    "bitwise_and": lambda x, y: x & y,
    "bitwise_xor": lambda x, y: x ^ y,
    "clamp": _clamp,
    "div": lambda x, y: x / y,
    "exp": exp,
    "floor": lambda x: intrinsic("floor", x),
    "floor_divide": _floor_divide,
    "huber_loss": _huber,
    "huber_loss_backward": _huber_backward,
    "lerp": _lerp,
    "log": log,
    "masked_fill": lambda x, mask, value: where(mask.differs(0), value, x),
    "maximum": maximum,
    "minimum": minimum,
    "mse_loss": lambda x, target, reduction=1: (x - target) * (x - target),
    "mse_loss_backward": _mse_backward,
    "mul": lambda x, y: x * y,
    "nan_to_num": _nan_to_num,
    "neg": lambda x: -x,
    "pow": _power,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: _clamp(x, 0),
    "remainder": _remainder,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "silu": lambda x: x / (1 + exp(-x)),
    "silu_backward": _silu_backward,
    "smooth_l1_loss": _smooth_l1,
    "smooth_l1_loss_backward": _smooth_l1_backward,
    "sqrt": lambda x: intrinsic("sqrt", x),
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "tanh": tanh,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "threshold_backward": lambda gradient, x, threshold: where(x <= threshold, 0, gradient),
    "where": lambda condition, x, y: where(condition.differs(0), x, y),
}
KERNELS: dict[str, Callable[..., None]] = {
    **{name: partial(_apply, formula) for name, formula in FORMULAS.items()},
    "_fused_adam": adam,
}
