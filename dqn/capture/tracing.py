"""A function as TorchDynamo's graph of it, behind the guards that say when that graph holds.

`torch.compile` does the same through a frame hook, which costs 17 microseconds more on each call
and a second more at the start. So we call the layer below it, the one that `torch.export` uses.
"""

import dis
import itertools
import logging
import operator
import random
import re
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._dynamo import config, convert_frame, exc
from torch._dynamo.utils import dynamo_timed, get_metrics_context

from dqn.capture import causes
from dqn.capture.causes import Changed, NotRepeatable
from dqn.capture.cuda import CudaGraph
from dqn.capture.guards import Guards
from dqn.capture.tape import Tape
from dqn.tensors.transfer import to_device, writable

SETTINGS = {
    "trace_autograd_ops": True,  # The backward pass belongs in the graph.
    "skip_nnmodule_hook_guards": False,  # A hook may be added at any time.
    "use_numpy_random_stream": True,  # or else PyTorch's generator would stand in for NumPy's
    "allow_rnn": True,
    # Every size and Python number is a constant with a guard, and not an input.
    "automatic_dynamic_shapes": False,
    "specialize_int": True,
    "specialize_float": True,
}
_gradient_hooks = operator.attrgetter("_backward_hooks")
_BUILDS_THE_RESULT = re.compile(
    r"(LOAD|STORE|DELETE)_FAST\w*|LOAD_(CONST|SMALL_INT)|BINARY_(SUBSCR|OP\[\])|BUILD_\w+|LIST_EXTEND"
    r"|SWAP|COPY|POP_TOP|RETURN_\w+|EXTENDED_ARG"
)


def _entry(function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
    """The copies keep the memory that each call reuses apart from anything `function` stores."""
    result = function(*[tensor.clone() for tensor in tensors])
    if isinstance(result, dict):
        return {name: tensor.clone() for name, tensor in result.items()}
    return None if result is None else result.clone()


class Traced:
    def __init__(
        self, function: Callable[..., Any], arrays: Sequence[np.ndarray], device: torch.device
    ) -> None:
        tensors = [to_device(array.copy(), device) for array in arrays]
        self._function, self._tensors, self._device = function, tensors, device
        self._inputs = [(tuple(tensor.shape), writable(tensor)) for tensor in tensors]
        traced, manager = _trace(function, tensors)
        scope = {"function": function, "tensors": tensors}
        self._guards = Guards(manager, scope, traced.graph_capture_output.traced_code)
        self._graph = traced.backend_input.graph_module
        for node in self._graph.graph.find_nodes(op="placeholder"):
            if "random_value" in node.name:  # from Python's `random`
                raise NotRepeatable("it draws random numbers", causes.USE_RNG, _first_use(node))
        for guard in traced.graph_capture_output.output_graph.guards:
            if ".__wrapped__" in guard.name and "__import_torch" not in guard.name:
                name = guard.name.partition(".__wrapped__")[0].rpartition(".")[2]
                cause = f"`{name}` has a cache, which tracing would pass over"
                raise NotRepeatable(cause, "work that value out beforehand")
        # Dynamo's bytecode fetches the graph's inputs, calls it, and does what the function did to
        # Python's objects.
        names = {**globals(), traced.backend_input.backend_id: self._run_graph}
        globals().pop(traced.backend_input.backend_id, None)  # Dynamo would keep the graph there.
        self._bytecode = types.FunctionType(traced.graph_capture_output.bytecode, names)
        self._has_side_effects = _has_side_effects(self._bytecode.__code__)
        self._result: Any = None
        self._stored: list[int] = []  # the outputs that the function keeps
        self._replay: Tape | CudaGraph | None = None

    def __call__(self, arrays: Sequence[np.ndarray]) -> Any:
        """Raises `NotRepeatable` only before anything has changed."""
        for array, (shape, memory) in zip(arrays, self._inputs, strict=True):
            if array.shape != shape:
                raise Changed("the size of its input keeps changing", "keep that size fixed")
            memory[...] = array
        self._is_untouched = self._guards.is_untouched()
        if not self._is_untouched:
            if not self._guards.hold():
                raise self._failed_guard()
        elif not self._has_side_effects:  # The bytecode would fetch and return the same tensors.
            self._replay()  # type: ignore[misc]
            return self._result.copy() if type(self._result) is dict else self._result
        is_first = self._replay is None
        result = self._bytecode(self._function, self._tensors)
        self._result = result.copy() if type(result) is dict else result
        if is_first:
            returned = set(map(id, result.values() if isinstance(result, dict) else [result]))
            self._stored = [at for at in self._stored if id(self._outputs[at]) not in returned]
        return result

    def _run_graph(self, *inputs: Tensor) -> Sequence[Any]:
        """The guards know each input's shape. Its memory and its hooks are left to us."""
        if self._replay is None:
            self._prepare(inputs)
        assert self._replay is not None
        if not self._is_untouched:
            if list(map(Tensor.data_ptr, inputs)) != self._addresses:
                raise self._moved(inputs)
            self._require_no_gradient_hooks()
        self._outputs = self._replay()
        if self._stored and self._has_side_effects:  # What it keeps must outlast the next call.
            self._outputs = list(self._outputs)
            for position in self._stored:
                self._outputs[position] = self._outputs[position].clone()
        return self._outputs

    def _prepare(self, inputs: Sequence[Any]) -> None:
        if not all(isinstance(x, Tensor) for x in inputs):
            raise NotRepeatable("it reads an object that is no tensor", causes.USE_A_TENSOR)
        self._addresses = list(map(Tensor.data_ptr, inputs))
        goes_backward = self._graph.graph.find_nodes(op="call_function", target=torch.autograd.grad)
        self._weights = [x for x in inputs if x.requires_grad and goes_backward]
        self._held = inputs  # so that no other tensor can come to have their addresses
        self._require_no_gradient_hooks()  # Recording would call them.
        try:
            replay = (CudaGraph if self._device.type == "cuda" else Tape)(self._graph, inputs)
        except NotRepeatable:
            raise
        except Exception as error:  # If the fault is the function's, a plain call will show it.
            raise NotRepeatable(f"compiling it failed ({_first_line(error)})") from error
        lasting = {x.untyped_storage().data_ptr() for x in inputs}
        self._stored = [
            position
            for position, x in enumerate(replay.outputs)
            if isinstance(x, Tensor) and x.untyped_storage().data_ptr() not in lasting
        ]
        self._replay = replay

    def _require_no_gradient_hooks(self) -> None:
        if any(map(_gradient_hooks, self._weights)):
            raise NotRepeatable("a weight has a gradient hook", "do its work in a loss term")

    def _failed_guard(self) -> Changed:
        failure = self._guards.manager.check_verbose(self._guards.scope)
        if failure.result and (broken := self._guards.assumptions.broken()):
            return broken
        text = " ".join(failure.verbose_code_parts[:1])
        condition, _, place = text.partition("#")
        path = re.findall(r"[A-Za-z_]\w*(?=['\]\s),]|$)", condition.partition("==")[0])
        what = f"`{path[-1]}`" if path else "a Python value"
        found = re.search(r"(\S+\.py):(\d+)", place)
        where = f"{found[1].rpartition('/')[2]}:{found[2]}" if found else ""
        where = causes.innermost_in(text) or where
        return Changed(f"it reads {what}, which keeps changing", causes.USE_A_TENSOR, where)

    def _moved(self, inputs: Sequence[Tensor]) -> Changed:
        nodes = self._graph.graph.find_nodes(op="placeholder")
        pairs = zip(nodes, inputs, self._addresses, strict=True)
        node = next(node for node, x, address in pairs if x.data_ptr() != address)
        cause = "it reads an array, or a tensor that is new on each call"
        return Changed(cause, causes.USE_A_TENSOR, _first_use(node))


def _trace(function: Callable[..., Any], tensors: Sequence[Tensor]) -> tuple[Any, Any]:
    disabled, random_state = logging.root.manager.disable, random.getstate()
    logging.disable(logging.ERROR)  # Dynamo reports at length, and we say it in one line.
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            config.patch(SETTINGS),
            get_metrics_context(),
            dynamo_timed("fullgraph_capture"),
        ):
            traced = convert_frame.fullgraph_capture(_entry, (function, tensors))
            guards = traced.graph_capture_output.build_guards(_entry.__code__)
        return traced, guards.guard_manager
    except Exception as error:
        frames = [(frame.filename, frame.lineno) for frame in exc.get_real_stack(error) or ()]
        where, text = causes.innermost(frames), _first_line(error)
        if re.search(r"random|rand\w*\(", f"{text} {where}"):
            raise NotRepeatable("it draws random numbers", causes.USE_RNG, where) from error
        raise NotRepeatable(f"Python is needed ({text})", causes.USE_WHERE, where) from error
    finally:
        logging.disable(disabled)
        random.setstate(random_state)  # Dynamo draws a number for each that the function would.


def _has_side_effects(code: types.CodeType) -> bool:
    """Whether Dynamo's bytecode does more with the graph's outputs than return them."""
    steps = dis.get_instructions(code)
    after = list(itertools.dropwhile(lambda step: "graph_out" not in step.argrepr, steps))
    names = [x.opname + (x.argrepr if x.opname == "BINARY_OP" else "") for x in after]
    return not (names and all(map(_BUILDS_THE_RESULT.fullmatch, names)))


def _first_use(node: torch.fx.Node) -> str:
    return causes.innermost_in(next((user.stack_trace or "" for user in node.users), ""))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:120] or type(error).__name__
