"""Notes each operator that a graph runs, backward pass included, and the memory that it uses."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tag, Tensor, UntypedStorage, fx
from torch.utils._python_dispatch import TorchDispatchMode

from dqn.capture import causes
from dqn.capture.causes import NotRepeatable, TooLarge

# A recording holds all its results at once, and work this large gains nothing from one.
MAX_BYTES = 1_000_000_000


@dataclass(slots=True)
class Region:
    """Where a tensor lies. A view is only another region of the same storage, and costs nothing."""

    storage: UntypedStorage
    dtype: torch.dtype
    layout: tuple[Any, ...]  # offset, shape and strides

    @classmethod
    def of(cls, x: Tensor) -> Self:
        if x.layout != torch.strided or x.is_complex() or x.is_neg() or x._is_zerotensor():
            raise NotRepeatable("a tensor is sparse, complex or only stands for its values")
        return cls(x.untyped_storage(), x.dtype, (x.storage_offset(), x.shape, x.stride()))

    def tensor(self, storage: UntypedStorage) -> Tensor:
        return torch.empty(0, dtype=self.dtype, device=storage.device).set_(storage, *self.layout)


class Operation(NamedTuple):
    """A call of an ATen operator, with a `Region` for each tensor."""

    operator: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: Sequence[Region | None]  # new tensors; none if it works in place
    written: list[Region]  # arguments that it changes

    def reads(self) -> set[UntypedStorage]:
        return storages([self.args, self.kwargs])

    def writes(self) -> set[UntypedStorage]:
        return storages([self.results, self.written])


def name_of(operator: Any) -> str:
    """Without its overload. A user's own operator keeps its namespace, to pass for no other."""
    name = operator.overloadpacket.__name__
    return name if operator.namespace in ("aten", "mkldnn") else f"{operator.namespace}::{name}"


class Recording(NamedTuple):
    operations: list[Operation]
    outputs: Sequence[Any]
    state: list[Tensor]  # the tensors from before the call that it changes


def record(graph: fx.GraphModule, inputs: Sequence[Tensor]) -> Recording:
    """Every tensor that the graph changed is put back."""
    recorder, interpreter = _Recorder(), _Interpreter(graph)
    interpreter.extra_traceback = False
    try:
        with recorder:
            outputs = interpreter.run(*inputs)
    finally:
        for tensor, before in reversed(recorder.undo):
            tensor.copy_(before)
    given = set(map(id, inputs))  # `self.x += ...` stores the very tensor that it read.
    outputs = [x.detach() if isinstance(x, Tensor) and id(x) not in given else x for x in outputs]
    return Recording(recorder.operations, outputs, [tensor for tensor, _ in recorder.undo])


@contextlib.contextmanager
def putting_back(state: Sequence[Tensor]) -> Iterator[None]:
    before = [tensor.clone() for tensor in state]
    try:
        yield
    finally:
        for tensor, values in zip(state, before, strict=True):
            tensor.copy_(values)


class _Interpreter(fx.Interpreter):
    def run_node(self, node: fx.Node) -> Any:
        try:
            if getattr(node.target, "__name__", None) == "one_hot":
                args, kwargs = self.fetch_args_kwargs_from_env(node)
                return _one_hot(*args, **kwargs)
            return super().run_node(node)
        except NotRepeatable as cause:
            cause.where = causes.innermost_in(node.stack_trace or "")
            raise


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own checks the range in Python, which `scatter_` does anyway."""
    if num_classes < 0:
        raise NotRepeatable("the shape of one_hot depends on values", "give it num_classes")
    return tensor.new_zeros(*tensor.shape, num_classes).scatter_(-1, tensor[..., None], 1)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.undo: list[tuple[Tensor, Tensor]] = []
        self._made: set[UntypedStorage] = set()
        self._bytes = 0

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        _require_repeatable(operator, args)
        if operator is torch.ops.aten.lift_fresh.default:
            operator = torch.ops.aten.clone.default  # Each call must find a constant as written.
        if Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        regions, named = convert([args, kwargs], Tensor, Region.of)
        written = found(changed_arguments(operator, regions, named), Region)
        for region in written:
            if region.storage not in self._made:
                tensor = region.tensor(region.storage)
                self.undo.append((tensor, tensor.clone()))

        result = operator(*args, **kwargs)
        several = result if isinstance(result, tuple | list) else [result]
        if any(isinstance(x, list) for x in several):
            raise NotRepeatable(f"{operator.__name__} gives lists of tensors")
        results = [] if written else convert(several, Tensor, Region.of)
        operation = Operation(operator, regions, named, results, written)
        if written or operation.writes() - operation.reads():  # or else it is only a view
            self.operations.append(operation)
            self._made |= storages(results)
            self._bytes += sum(storage.nbytes() for storage in storages(results))
        if self._bytes > MAX_BYTES:
            raise TooLarge(f"a recording would take over {MAX_BYTES / 1e9:g} GB")
        return result


def _require_repeatable(operator: Any, args: Sequence[Any]) -> None:
    name, tags = name_of(operator), operator.tags
    if Tag.nondeterministic_seeded in tags:
        raise NotRepeatable(f"{name} draws random numbers", causes.USE_RNG)
    if Tag.data_dependent_output in tags:
        raise NotRepeatable("a tensor's value is needed in Python", causes.USE_WHERE)
    by_position = name == "index" and all(x is None or x.dtype == torch.int64 for x in args[1])
    if Tag.dynamic_output_shape in tags and not by_position:
        raise NotRepeatable(f"the shape of {name} depends on values", causes.USE_WHERE)
    if "batch_norm" in name:
        raise NotRepeatable("batch norm changes its statistics unseen", "use layer or group norm")


def changed_arguments(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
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
    return {region.storage for region in found(value, Region)}


def found[T](value: Any, kind: type[T]) -> list[T]:
    things: list[T] = []
    convert(value, kind, things.append)
    return things
