"""Repeats a function's operators without its Python, for as long as that gives the same result.

On a small network nearly all of PyTorch's time goes on Python, autograd and allocation. So
TorchDynamo turns the function into a graph (`tracing`), and the graph runs as a `tape` of kernels
on the CPU or as a `cuda` graph. Before each call, Dynamo's guards check that nothing which the
Python read has changed. Nothing else in `dqn` depends on how this works.
"""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from dqn.capture.causes import Changed, NotRepeatable, TooLarge
from dqn.capture.collector import collector_paused
from dqn.tensors.transfer import OnDevice

if TYPE_CHECKING:
    from dqn.capture.tracing import Traced

# Tracing again costs about as much as a thousand plain calls.
FREE_CHANGES, CALLS_FOR_A_CHANGE = 2, 1000


class NotCaptured(UserWarning):
    """The result is right, but slower than it could be."""


class Captured(OnDevice):
    """The same as `OnDevice`, and faster. Each result overwrites the last.

    `function` returns a tensor, a dict of tensors or None.
    """

    STATE = ("calls", "changes", "given_up")  # So that a resumed run rounds as an unbroken one.

    def __init__(
        self, function: Callable[..., Any], device: torch.device, name: str = "a function"
    ) -> None:
        super().__init__(function, device, name)
        self.calls, self.changes = 0, 0
        self.given_up: str | None = None  # why
        self._traced: Traced | None = None

    def run(self, *arrays: np.ndarray) -> Any:
        self.calls += 1
        while not self.given_up:
            try:
                if self._traced is None:
                    with collector_paused():  # It would add a third to the time.
                        from dqn.capture.tracing import Traced  # This takes a second.

                        self._traced = Traced(self.function, arrays, self.device)
                return self._traced(arrays)
            except Changed as change:
                self._traced, self.changes = None, self.changes + 1
                if self.changes > FREE_CHANGES + self.calls // CALLS_FOR_A_CHANGE:
                    self._give_up(change)
            except NotRepeatable as cause:
                self._give_up(cause)
        return super().run(*arrays)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:  # The run may not have been captured until now.
            super().load_state_dict(state)
        if self.changes <= FREE_CHANGES:
            self.given_up = None  # The code may have been mended since, and if not we soon know.
        elif self.given_up:
            self._warn()

    def _give_up(self, cause: NotRepeatable) -> None:
        self._traced, self.given_up = None, str(cause)
        if not isinstance(cause, TooLarge):
            self._warn()

    def _warn(self) -> None:
        message = f"{self.name} runs in plain PyTorch, which is right but slower: {self.given_up}"
        warnings.warn_explicit(message, NotCaptured, "dqn", 0)  # with no line of our source
