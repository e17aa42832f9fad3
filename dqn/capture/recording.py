"""Notes each operator that a function runs, backward pass included, and the memory that it uses."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tag, Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

T = TypeVar("T")

# A recording holds all its results at once, and work this large gains nothing from one.
MAX_BYTES = 1_000_000_000
_is_recording = ContextVar("is_recording", default=False)


class NotRepeatable(Exception):
    pass


class TooLarge(NotRepeatable):
    pass


def unless_recording(cause: str) -> None:
    """Call this wherever Python does something that repeating the operators would leave out."""
    if _is_recording.get():
        raise NotRepeatable(cause)


@dataclass(slots=True)
class Place:
    """Where a tensor lies. A view is only another place in the same storage, and costs nothing."""

    storage: UntypedStorage
    dtype: torch.dtype
    layout: tuple[Any, ...]  # offset, shape and strides

    @classmethod
    def of(cls, x: Tensor) -> Self:
        if x.layout != torch.strided or x.is_complex() or x.is_neg() or x._is_zerotensor():
            raise NotRepeatable("a tensor is sparse, complex or only stands for its values")
        return cls(x.untyped_storage(), x.dtype, (x.storage_offset(), x.shape, x.stride()))

    def tensor(self, storage: UntypedStorage) -> Tensor:
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.layout)


class Operation(NamedTuple):
    """A call of an ATen operator, with a `Place` for each tensor."""

    operator: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: Sequence[Place | None]  # new tensors; none if it works in place
    written: list[Place]  # arguments that it changes

    def reads(self) -> set[UntypedStorage]:
        return storages([self.args, self.kwargs])

    def writes(self) -> set[UntypedStorage]:
        return storages([self.results, self.written])


def name_of(operator: Any) -> str:
    """Without its overload. A user's own operator keeps its namespace, to pass for no other."""
    name = operator.overloadpacket.__name__
    return name if operator.namespace in ("aten", "mkldnn") else f"{operator.namespace}::{name}"


def record(function: Callable[..., Any], inputs: Sequence[Tensor]) -> tuple[list[Operation], Any]:
    """The operations, and the result. Every tensor that the function changed is put back."""
    recorder, token = _Recorder(), _is_recording.set(True)
    try:
        with torch.random.fork_rng(devices=[]), recorder:
            return recorder.operations, function(*inputs)
    finally:
        _is_recording.reset(token)
        for place, before in reversed(recorder.undo):
            place.tensor(place.storage).copy_(before)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.undo: list[tuple[Place, Tensor]] = []
        self._made: set[UntypedStorage] = set()
        self._bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping the compiler means importing it, which takes over a second.

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        _require_repeatable(operator)
        if Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        places, named = convert([args, kwargs], Tensor, Place.of)
        written = found(_changed_arguments(operator, places, named), Place)
        for place in written:
            if place.storage not in self._made:
                self.undo.append((place, place.tensor(place.storage).clone()))

        result = operator(*args, **kwargs)
        several = result if isinstance(result, tuple | list) else [result]
        if any(isinstance(x, list) for x in several):
            raise NotRepeatable(f"{operator.__name__} gives lists of tensors")
        results = [] if written else convert(several, Tensor, Place.of)
        operation = Operation(operator, places, named, results, written)
        if written or operation.writes() - operation.reads():  # or else it is only a view
            self.operations.append(operation)
            self._made |= storages(results)
            self._bytes += sum(storage.nbytes() for storage in storages(results))
        if self._bytes > MAX_BYTES:
            raise TooLarge(f"a recording would take over {MAX_BYTES / 1e9:g} GB")
        return result


def _require_repeatable(operator: Any) -> None:
    name, tags = operator.__name__, operator.tags
    if Tag.nondeterministic_seeded in tags:
        raise NotRepeatable(f"{name} draws random numbers")
    if Tag.data_dependent_output in tags or Tag.dynamic_output_shape in tags:
        raise NotRepeatable(f"{name} lets a tensor's values steer Python")
    if name.startswith("lift_fresh"):
        raise NotRepeatable("a tensor is made from Python's or NumPy's data")
    if "batch_norm" in name:
        raise NotRepeatable(f"{name} changes its statistics without saying so")


def _changed_arguments(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    if not operator._schema.is_mutable:
        return []
    return [
        args[position] if position < len(args) else kwargs.get(argument.name)
        for position, argument in enumerate(operator._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]


def convert(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    """`value` with `function` applied to each `kind` in it. Tuples become lists."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: convert(item, kind, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert(item, kind, function) for item in value]
    return value


def storages(value: Any) -> set[UntypedStorage]:
    return {place.storage for place in found(value, Place)}


def found(value: Any, kind: type[T]) -> list[T]:
    things: list[T] = []
    convert(value, kind, things.append)
    return things
