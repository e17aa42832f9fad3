"""Elementary functions of float32 values, by arithmetic alone, so that they fill every lane."""

import math
from typing import Any

import torch

from dqn.capture.native.values import Value, intrinsic, multiply_add, only_if, where

_MOST_OF_LN2 = 355 / 512  # so short that its product with an exponent is exact
_ROOT_OF_A_HALF = 0x3F3504F3  # its bits


def exp(x: Value) -> Value:
    """2^n e^r, with r so small that eight terms of the series are exact in float32."""
    only_if(x.dtype == torch.float32)
    x = where(x < -104, -104, where(x > 89, 89, x))  # Beyond these it is 0 or infinite already.
    n = intrinsic("rint", x * math.log2(math.e))
    r = multiply_add(n, _MOST_OF_LN2 - math.log(2), multiply_add(n, -_MOST_OF_LN2, x))
    series = _polynomial(r, [1 / math.factorial(power) for power in range(8)])
    half = intrinsic("rint", n * 0.5)  # 2^n itself may not fit in a float.
    return series * _power_of_two(half) * _power_of_two(n - half)


def log(x: Value) -> Value:
    """n log 2 + log m, with m so near 1 that five terms of 2 artanh((m - 1) / (m + 1)) do."""
    only_if(x.dtype == torch.float32)
    is_subnormal = x < 2.0**-126
    bits = _on_bits("sub", _bits(where(is_subnormal, x * 2**24, x)), _ROOT_OF_A_HALF, x)
    n = x.result(f"sitofp {_on_bits('ashr', bits, 23, x)} to {x.type}")
    n = where(is_subnormal, n - 24, n)
    bits = _on_bits("add", _on_bits("and", bits, 2**23 - 1, x), _ROOT_OF_A_HALF, x)
    m = x.result(f"bitcast {bits} to {x.type}")
    s = (m - 1) / (m + 1)
    log_m = s * _polynomial(s * s, [2 / power for power in range(1, 10, 2)])
    result = multiply_add(n, _MOST_OF_LN2, multiply_add(n, math.log(2) - _MOST_OF_LN2, log_m))
    outside = where(x.differs(0), intrinsic("sqrt", x), -math.inf)  # NaN, or infinity itself
    return where((x > 0) & (x < math.inf), result, outside)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    """Near 0 by its series, where the other form would cancel."""
    series = x * _polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return where(intrinsic("fabs", x) < 0.25, series, 1 - 2 / (exp(x * 2) + 1))


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """The constant comes first."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _power_of_two(n: Value) -> Value:
    """Adding 2^23 leaves a whole number in the lowest bits, which then move to the exponent's."""
    return n.result(f"bitcast {_on_bits('shl', _bits(n + (2**23 + 127)), 23, n)} to {n.type}")


def _bits(x: Value) -> str:
    """A type and a name, as a `Value` prints."""
    integers = x.type.replace("float", "i32")
    return f"{integers} {x.code.write(f'bitcast {x} to {integers}')}"


def _on_bits(instruction: str, bits: str, number: int, like: Value) -> str:
    operand = number if like.lanes == 1 else f"splat (i32 {number})"
    return f"{bits.rpartition(' ')[0]} {like.code.write(f'{instruction} {bits}, {operand}')}"
