"""Carries a network's state from step to step, through several episodes that run side by side."""

from typing import Any

import numpy as np
from torch import Tensor

from dqn.envs.spaces import Observations
from dqn.networks.q_function import QFunction
from dqn.state import Stateful
from dqn.tensors.transfer import OnDevice, Runner


class Memory(Stateful):
    """Call `q_values` and `advance` in turn. A network with no core has a state of no numbers."""

    STATE = ("state", "_forward")

    def __init__(self, q: QFunction, rows: int, runner: Runner = OnDevice) -> None:
        """There is a row for each environment of each seed."""
        self.q, self.state = q, np.zeros((rows, q.network.state_size), np.float32)
        self._forward = runner(lambda *tensors: q.step(*tensors), q.device, "acting")

    def q_values(self, observation: Observations) -> np.ndarray:
        """As `QFunction.on_host` gives them."""
        return self.q.on_host(observation, self._step if self.state.size else None)

    def advance(self, action: np.ndarray, ended: Any = ()) -> None:
        """`action` is what was really taken, and `ended` holds the rows that begin again."""
        if self.state.size:
            one_hot = action.reshape(-1, 1) == np.arange(self.q.network.actions)
            self.state = np.concatenate([self._core_state, one_hot], 1, dtype=np.float32)
            self.forget(ended)

    def forget(self, rows: Any) -> None:
        self.state[list(rows)] = 0

    def _step(self, *leaves: np.ndarray) -> Tensor:
        actions, state = self.q.network.actions, self.state.reshape(*leaves[0].shape[:2], -1)
        both = self._forward(state, *leaves).cpu()
        self._core_state = both.numpy()[..., actions:].reshape(len(self.state), -1)
        return both[..., :actions]
