"""Memory and loops in a kernel. Shapes and strides are constants; only addresses are arguments.

A Python `for` over one of these generators writes its body into the kernel's loop, once for
whole blocks and once more for any remainder. So never leave one early, and carry a value from one
round to the next in a `Variable`. An index is a `Value`, or an int where there is only one round.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from dqn.capture.native.values import TYPES, Listing, Value, only_if, type_of

# A row with gaps that spans more numbers than this misses the cache. PyTorch takes those in blocks.
LONGEST_SPAN = 131_072


@dataclass(slots=True)
class View:
    """Part of a tensor."""

    code: Kernel
    dtype: torch.dtype
    address: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def __getitem__(self, index: Value | int) -> View:
        address = self._moved(index, self.strides[0])
        return View(self.code, self.dtype, address, self.shape[1:], self.strides[1:])

    def narrow(self, axis: int, start: Value | int, length: int) -> View:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return View(
            self.code, self.dtype, self._moved(start, self.strides[axis]), shape, self.strides
        )

    def load(self) -> Value:
        """One number, or a lane for each place along the first axis."""
        lanes, stride = (self.shape[0], self.strides[0]) if self.shape else (1, 1)
        if lanes > 1 and stride == 0:
            return self[0].load().spread(lanes)
        if lanes > 1 and stride != 1:
            value = Value(self.code, self.dtype, lanes, "poison")
            for lane in range(lanes):
                value = value.result(f"insertelement {value}, {self[lane].load()}, i32 {lane}")
            return value
        name = self.code.write(f"load {type_of(self._stored, lanes)}, ptr {self.address}, align 1")
        return Value(self.code, self._stored, lanes, name).to(self.dtype)

    def store(self, value: Value | float) -> None:
        lanes = self.shape[0] if self.shape else 1
        assert lanes == 1 or self.strides[0] == 1
        value = value if isinstance(value, Value) else self.code.constant(value, self.dtype)
        stored = value.to(self.dtype).to(self._stored).spread(lanes)
        self.code.lines.append(f"store {stored}, ptr {self.address}, align 1")

    def prefetch(self) -> None:
        """Starts bringing it into the cache. An address past the tensor's end does no harm."""
        self.code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.code.lines.append(
            f"call void @llvm.prefetch.p0(ptr {self.address}, i32 0, i32 2, i32 1)"
        )

    @property
    def _stored(self) -> torch.dtype:
        return torch.uint8 if self.dtype == torch.bool else self.dtype

    def _moved(self, steps: Value | int, stride: int) -> str:
        if stride == 0 or (isinstance(steps, int) and steps == 0):
            return self.address
        step = f"[{stride * self.dtype.itemsize} x i8]"
        count = f"i64 {steps}" if isinstance(steps, int) else steps
        return self.code.write(f"getelementptr {step}, ptr {self.address}, {count}")


class Variable:
    """A value that changes from one round of a loop to the next."""

    def __init__(self, code: Kernel, first: Value) -> None:
        self._like, self._address = first, f"%slot{len(code.slots)}"
        code.slots.append(f"{self._address} = alloca {first.type}")
        self.set(first)

    def get(self) -> Value:
        return self._like.result(f"load {self._like.type}, ptr {self._address}")

    def set(self, value: Value) -> None:
        value.code.lines.append(f"store {value}, ptr {self._address}")


class Kernel(Listing):
    """A function of a table of addresses. It returns 1 if an index is out of range, else 0."""

    def __init__(self, vector_bytes: int) -> None:
        super().__init__()
        self.vector_bytes = vector_bytes
        self.tensors: list[Tensor] = []
        self.slots: list[str] = []

    def text(self) -> str:
        return "\n".join([*self.slots, *self.lines, "ret i32 0", "out_of_range:", "ret i32 1"])

    def view(self, tensor: Tensor) -> View:
        only_if(tensor.dtype in TYPES and tensor.numel())
        entry = self.write(f"getelementptr ptr, ptr %table, i64 {len(self.tensors)}")
        self.tensors.append(tensor)
        address = self.write(f"load ptr, ptr {entry}")
        return View(self, tensor.dtype, address, tuple(tensor.shape), tensor.stride())

    def checked(self, index: Value, size: int) -> Value:
        label = f"inside{len(self.lines)}"
        inside = self.write(f"icmp ult {index}, {size}")
        self.lines += [f"br i1 {inside}, label %{label}, label %out_of_range", f"{label}:"]
        return index

    def range(self, count: int) -> Iterator[Any]:
        if count < 2:
            yield from range(count)
            return
        counter = Variable(self, self.constant(0, torch.int64))
        label = f"loop{len(self.lines)}"
        self.lines += [f"br label %{label}", f"{label}:"]
        index = counter.get()
        yield index
        counter.set(following := index + 1)
        again = following.differs(count)
        self.lines += [f"br {again}, label %{label}, label %after_{label}", f"after_{label}:"]

    def blocks(self, length: int, size: int) -> Iterator[tuple[Any, int]]:
        """The start and the length of each."""
        for block in self.range(length // size):
            yield block * size, size
        if length % size:
            yield length - length % size, length % size

    def each(self, tensors: Sequence[Tensor], inner: int) -> Iterator[list[View]]:
        """The last `inner` axes of the tensors, at each place along the first one's others."""
        views = self._merged(tensors, inner)
        only_if(inner != 1 or all(_is_near(view, -1) for view in views))
        yield from self._nested(views, len(views[0].shape) - inner)

    def vectors(self, tensors: Sequence[Tensor], inner: int = 0) -> Iterator[list[View]]:
        """As `each`, with one more axis in front: a register's worth of neighbouring places."""
        first, count = tensors[0], tensors[0].dim() - inner
        in_memory = sorted(range(count), key=first.stride, reverse=True)
        views = self._merged(
            [x.permute([*in_memory, *range(count, x.dim())]) for x in tensors], inner
        )
        for rows in self._nested(views, len(views[0].shape) - inner - 1):
            yield from self.along(rows)

    def along(self, views: Sequence[View]) -> Iterator[list[View]]:
        """The first axis in pieces that fit a register, or place by place if it has gaps."""
        only_if(all(_is_near(view, 0) for view in views))
        for start, length in self.blocks(views[0].shape[0], self.lanes(views)):
            yield [view.narrow(0, start, length) for view in views]

    def lanes(self, views: Sequence[View]) -> int:
        is_dense = views[0].strides[0] == 1 and all(view.strides[0] <= 1 for view in views)
        return self.vector_bytes // max(view.dtype.itemsize for view in views) if is_dense else 1

    def _nested(self, views: list[View], depth: int) -> Iterator[list[View]]:
        if not depth:
            yield views
            return
        for index in self.range(views[0].shape[0]):
            yield from self._nested([view[index] for view in views], depth - 1)

    def _merged(self, tensors: Sequence[Tensor], inner: int) -> list[View]:
        """With as few axes before the last `inner` as can be, but at least one."""
        outer = tensors[0].dim() - inner
        axes: list[tuple[int, list[int]]] = []  # a length, and each tensor's stride
        for axis in range(outer):
            length, strides = tensors[0].shape[axis], [x.stride(axis) for x in tensors]
            if axes and axes[-1][1] == [stride * length for stride in strides]:
                length *= axes.pop()[0]
            if length > 1:
                axes.append((length, strides))
        lengths, steps = zip(*axes or [(1, [0] * len(tensors))], strict=True)
        return [
            replace(
                self.view(x),
                shape=(*lengths, *x.shape[outer:]),
                strides=(*own, *x.stride()[outer:]),
            )
            for x, own in zip(tensors, zip(*steps, strict=True), strict=True)
        ]


def _is_near(view: View, axis: int) -> bool:
    return view.strides[axis] <= 1 or view.strides[axis] * (view.shape[axis] - 1) <= LONGEST_SPAN
