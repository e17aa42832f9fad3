"""Numbers in a kernel. Arithmetic on them writes LLVM instructions, so a formula reads as one.

A value has one or more lanes, and each lane rounds exactly as a lone number would. So no result
depends on its place in a tensor.
"""

from __future__ import annotations

import ctypes
import inspect
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import torch

TYPES = {
    torch.bool: "i1",
    torch.uint8: "i8",
    torch.int64: "i64",
    torch.float32: "float",
    torch.float64: "double",
}


class Unsupported(Exception):
    """The operator runs in PyTorch instead."""


def only_if(condition: object) -> None:
    if not condition:
        raise Unsupported


def accepts(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


class Listing:
    """The instructions of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()

    def write(self, instruction: str) -> str:
        """Returns the name of the instruction's result."""
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def constant(self, number: float, dtype: torch.dtype) -> Value:
        only_if(not isinstance(number, complex))
        if not dtype.is_floating_point:
            only_if(abs(number) < 2**63)
            return Value(self, dtype, 1, str(int(number != 0 if dtype == torch.bool else number)))
        rounded = ctypes.c_float(number).value if dtype == torch.float32 else number
        return Value(self, dtype, 1, "0x" + struct.pack(">d", rounded).hex())


def type_of(dtype: torch.dtype, lanes: int) -> str:
    return TYPES[dtype] if lanes == 1 else f"<{lanes} x {TYPES[dtype]}>"


@dataclass(slots=True, eq=False)
class Value:
    """Integers compare as signed. For equality there is `differs`: `==` writes no instruction."""

    code: Listing
    dtype: torch.dtype
    lanes: int
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when the kernel runs: use `where`")

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def result(self, instruction: str, dtype: torch.dtype | None = None, lanes: int = 0) -> Value:
        return Value(
            self.code, dtype or self.dtype, lanes or self.lanes, self.code.write(instruction)
        )

    def _binary(self, for_floats: str, for_integers: str, other: Any) -> Value:
        x, y = alike(self, other)
        instruction = for_floats if x.dtype.is_floating_point else for_integers
        only_if(instruction)
        return x.result(
            f"{instruction} {x}, {y.name}", torch.bool if "cmp" in instruction else None
        )

    __add__ = __radd__ = partialmethod(_binary, "fadd", "add")
    __mul__ = __rmul__ = partialmethod(_binary, "fmul", "mul")
    __sub__ = partialmethod(_binary, "fsub", "sub")
    __truediv__ = partialmethod(_binary, "fdiv", "")
    __lt__ = partialmethod(_binary, "fcmp olt", "icmp slt")
    __gt__ = partialmethod(_binary, "fcmp ogt", "icmp sgt")
    __le__ = partialmethod(_binary, "fcmp ole", "icmp sle")
    __ge__ = partialmethod(_binary, "fcmp oge", "icmp sge")
    __and__ = partialmethod(_binary, "", "and")
    __or__ = partialmethod(_binary, "", "or")
    __xor__ = partialmethod(_binary, "", "xor")
    __rshift__ = partialmethod(_binary, "", "ashr")
    differs = partialmethod(_binary, "fcmp une", "icmp ne")
    quotient_towards_zero = partialmethod(_binary, "", "sdiv")
    remainder_towards_zero = partialmethod(_binary, "", "srem")

    def __rsub__(self, other: float) -> Value:
        return self.code.constant(other, self.dtype) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.code.constant(other, self.dtype) / self

    def __neg__(self) -> Value:
        return self * -1

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.differs(0)
        narrows = dtype.itemsize < self.dtype.itemsize
        if self.dtype.is_floating_point:
            only_if(dtype.is_signed)
            cast = ("fptrunc" if narrows else "fpext") if dtype.is_floating_point else "fptosi"
        elif dtype.is_floating_point:
            cast = "sitofp" if self.dtype.is_signed else "uitofp"
        else:
            cast = "trunc" if narrows else "zext"
        value = self.result(f"{cast} {self} to {type_of(dtype, self.lanes)}", dtype)
        # NaN as an integer is undefined, and must at least be the same number in every use.
        return value.result(f"freeze {value}") if cast == "fptosi" else value

    def take(self, lanes: Sequence[int]) -> Value:
        if len(lanes) == 1:
            return self.result(f"extractelement {self}, i32 {lanes[0]}", lanes=1)
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.result(f"shufflevector {self}, {self.type} poison, {mask}", lanes=len(lanes))

    def spread(self, lanes: int) -> Value:
        """A lone number in every lane."""
        if lanes == self.lanes:
            return self
        vector = type_of(self.dtype, lanes)
        first = self.result(f"insertelement {vector} poison, {self}, i32 0", lanes=lanes)
        return first.result(f"shufflevector {first}, {first}, <{lanes} x i32> zeroinitializer")

    def across_lanes(self, combine: Callable[[Value, Value], Value]) -> Value:
        if not (half := self.lanes // 2):
            return self
        pairs = combine(self.take(range(half)), self.take(range(half, 2 * half)))
        result = pairs.across_lanes(combine)
        return combine(result, self.take([self.lanes - 1])) if self.lanes % 2 else result


def alike(*operands: Any, lanes: int = 1) -> list[Value]:
    """Values and Python's numbers, all as values with the same lanes."""
    values = [x for x in operands if isinstance(x, Value)]
    code, dtype, lanes = values[0].code, values[0].dtype, max(lanes, *(x.lanes for x in values))
    return [
        (x if isinstance(x, Value) else code.constant(x, dtype)).spread(lanes) for x in operands
    ]


def where(condition: Value, if_so: Any, otherwise: Any) -> Value:
    x, y = alike(if_so, otherwise, lanes=condition.lanes)
    return x.result(f"select {condition}, {x}, {y}")


def intrinsic(name: str, *operands: Any) -> Value:
    """One of LLVM's own functions of floats, such as sqrt."""
    values = alike(*operands)
    x = values[0]
    only_if(x.dtype.is_floating_point)
    suffix = f"v{x.lanes}" * (x.lanes > 1) + f"f{8 * x.dtype.itemsize}"
    function = f"{x.type} @llvm.{name}.{suffix}"
    x.code.declarations.add(f"declare {function}({', '.join([x.type] * len(values))})")
    return x.result(f"call {function}({', '.join(map(str, values))})")


def multiply_add(x: Any, y: Any, addend: Any) -> Value:
    return intrinsic("fmuladd", x, y, addend)


def maximum(x: Value, y: Value) -> Value:
    """NaN wins, as in PyTorch."""
    return where((x > y) | x.differs(x), x, y)


def minimum(x: Value, y: Value) -> Value:
    return where((x < y) | x.differs(x), x, y)
