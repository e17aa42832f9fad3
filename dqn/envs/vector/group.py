"""One vector environment, whose rows begin a new episode in the step that ends the last."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from dqn.common.errors import UserError, require
from dqn.envs.spaces import MASK_KEY, Interface, Observations
from dqn.envs.vector import rows
from dqn.envs.vector.adapters import seed_for
from dqn.envs.vector.form import VectorForm

ACTION = np.uint16  # Each step's actions are kept, as a resume may have to replay them.


class Details(NamedTuple):
    terminated: np.ndarray
    truncated: np.ndarray
    final_observation: Observations
    info: Any  # as the vector environment gave it
    final_info: dict[int, dict[str, Any]]  # for each row that ended


class Group(gym.Env):
    """To `RestorableEnv`, which saves it, this is one environment in an episode without end."""

    not_resumed = ("_interface",)

    def __init__(
        self, form: VectorForm, interface: Interface, seeds: Sequence[int], cap: int | None
    ) -> None:
        """There is a seed for each row. An episode is cut at `cap` steps."""
        self.vector = form.new(len(seeds))
        self.action_space = self.vector.single_action_space
        self._interface, self._seeds, self._cap = interface, list(seeds), cap
        self._resets_itself = form.mode is AutoresetMode.SAME_STEP
        self._can_reset_rows = not form.obstacle
        self._lengths = np.zeros(len(seeds), np.int64)
        self.observation, self._final = interface.empty(len(seeds)), interface.empty(len(seeds))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seeds = None if seed is None else seed_for(self.vector, self._seeds)
        observation, info = self.vector.reset(seed=seeds)
        self._lengths[:] = 0
        self._read(observation, slice(None))
        self._read_masks(observation, info, np.ones(len(self._seeds), bool))
        return self.observation, {}

    def step(self, action: bytes) -> tuple[Any, Any, bool, bool, Any]:
        numbers = np.frombuffer(action, ACTION).astype(np.int64)
        observation, *results, info = self.vector.step(self._interface.actions.to_env(numbers))
        reward, terminated, truncated = self._checked(*results)
        ended = ended_itself = terminated | truncated
        if self._cap:
            self._lengths += 1
            ended = ended | (self._lengths >= self._cap)
            self._lengths[ended] = 0
        self._read(observation, slice(None))
        was_reset = ended_itself & self._resets_itself
        if self._interface.mask_source:
            self._read_masks(observation, info, was_reset | ~terminated)

        final_info = {}
        for row in ended.nonzero()[0].tolist():
            last, final_info[row] = rows.ending_of(observation, info, row, was_reset[row])
            self._keep_final(row, last, final_info[row], terminated[row], was_reset[row])
        if final_info and self._can_reset_rows and (waiting := ended & ~was_reset).any():
            observation, first_info = self.vector.reset(options={"reset_mask": waiting.copy()})
            self._read(observation, waiting)
            self._read_masks(observation, first_info, waiting)
        details = Details(terminated, ended & ~terminated, self._final, info, final_info)
        return self.observation, reward, False, False, details

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError, EOFError):  # Ctrl-C has ended its processes.
            self.vector.close()

    def _checked(self, reward: Any, terminated: Any, truncated: Any) -> tuple[np.ndarray, ...]:
        """Copies, as the environment may reuse its arrays."""
        arrays = np.array(reward, np.float64), np.array(terminated, bool), np.array(truncated, bool)
        for name, array in zip(("rewards", "terminations", "truncations"), arrays, strict=True):
            if array.shape != self._lengths.shape:
                raise UserError(f"the {name} have shape {array.shape}, not {self._lengths.shape}")
        return arrays

    def _read(self, observation: Any, wanted: slice | np.ndarray) -> None:
        for leaf, array in zip(self._interface.leaves, self.observation, strict=False):
            array[wanted] = leaf.read(observation, array.shape)[wanted]

    def _read_masks(self, observation: Any, info: Any, wanted: np.ndarray) -> None:
        source, actions = self._interface.mask_source, self._interface.actions
        if not source:
            return
        masks = rows.masks_in(self.vector, observation, info, source == "method")
        if getattr(masks, "shape", None) == (len(wanted), actions.count) and not actions.shape:
            np.copyto(self.observation[-1], masks, "unsafe", wanted[:, None])
            return
        for row in wanted.nonzero()[0].tolist():
            is_given = masks is not None and masks[row] is not None
            require(is_given, f"the vector environment gives no {source}[{MASK_KEY!r}]")
            self.observation[-1][row] = actions.read_mask(masks[row])

    def _keep_final(
        self, row: int, last: Any, info: dict[str, Any], is_terminal: bool, was_reset: bool
    ) -> None:
        interface = self._interface
        for leaf, array in zip(interface.leaves, self._final, strict=False):
            array[row] = leaf.read(last, leaf.shape)
        if not interface.mask_source:
            return
        if is_terminal or not was_reset:  # A terminal state needs no mask.
            self._final[-1][row] = is_terminal or self.observation[-1][row]
            return
        holder = last if interface.mask_source == "observation" else info
        require(
            MASK_KEY in holder,
            "in SAME_STEP mode, the mask at a time limit is lost unless it is in the observation "
            f"or in info['final_info'][{MASK_KEY!r}]: put it there, or use another autoreset mode",
        )
        self._final[-1][row] = interface.actions.read_mask(holder[MASK_KEY])
