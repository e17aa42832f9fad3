"""The replay buffer. It stores single steps, and makes n-step transitions as it samples."""

import zlib
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dqn.batch import Batch
from dqn.common.errors import require
from dqn.envs.batch import Outcome
from dqn.envs.spaces import Interface, Observations, nest
from dqn.replay.frames import FrameRing, Frames
from dqn.state import Stateful
from dqn.tensors.transfer import writable


class Tables(NamedTuple):
    """Both tables are [seeds, capacity, columns], or [1, ...] if the seeds share them."""

    frames: Frames
    # The action, the observation's frame numbers, and the next observation's.
    action_frames: Tensor
    # The reward, 0 if the step terminated (else 1), and 1 if it continues the one before (else 0).
    reward_flags: Tensor


class Transitions(Stateful):
    """Steps to sample from. A step's successor in its episode lies `stride` places on."""

    def __init__(
        self, interface: Interface, tables: Tables, stride: int, n_step: int, gamma: float
    ) -> None:
        self.interface, self.paths = interface, interface.paths
        self.frames, self.action_frames, self.reward_flags = tables
        self.device = device = self.action_frames.device
        self.capacity = self.size = self.cursor = self.action_frames.shape[1]
        self.stride, self.n_step, self.gamma = stride, n_step, gamma
        self.fields: dict[str, Tensor] = {}  # each [seeds, capacity, ...]
        self._first = torch.arange(len(self.action_frames), device=device)[:, None] * self.capacity
        ahead = torch.arange(n_step, device=device)
        self._ahead, self._powers = ahead * stride, gamma ** ahead.float()
        self._new_rewards: list[np.ndarray] = []

    @classmethod
    def fixed(
        cls, interface: Interface, tables: Tables, n_step: int, gamma: float, device: torch.device
    ) -> Self:
        """From a dataset's tables, which have no seed axis."""
        frames, action_frames, reward_flags = tables
        frames.stores = [store.to(device) for store in frames.stores]
        shared = Tables(frames, action_frames[None].to(device), reward_flags[None].to(device))
        transitions = cls(interface, shared, 1, n_step, gamma)
        transitions._new_rewards.append(reward_flags[None, :, 0].double().numpy())
        return transitions

    def batch(self, index: Tensor) -> Batch:
        """The transitions that start at `index`, [seeds, batch]."""
        first = index + self._first
        starts = ends = _rows(self.action_frames, first)
        # Sums in float64, so that rewards in any unit come to the same numbers once scaled.
        if self.n_step == 1:
            reward, alive, _ = _rows(self.reward_flags, first).unbind(-1)
            reward, discount = reward.double(), alive * self.gamma
        else:
            window = (index[..., None] + self._ahead) % self.capacity + self._first[..., None]
            rewards, alive, continues = _rows(self.reward_flags, window).unbind(-1)
            continues[..., 0].fill_(1)
            inside = continues.cumprod(-1)  # 1 up to the episode's end, or the newest step
            weights = inside * self._powers
            last = inside.sum(-1, keepdim=True).long() - 1
            reward = (rewards.double() * weights).sum(-1)
            discount = (alive * weights).gather(-1, last).squeeze(-1) * self.gamma
            ends = _rows(self.action_frames, window.gather(-1, last).squeeze(-1))
        observation, mask = self._read(starts[..., 1 : 1 + self.frames.depth])
        following, next_mask = self._read(ends[..., 1 + self.frames.depth :])
        fields = {name: _rows(table, first) for name, table in self.fields.items()}
        action = starts[..., 0]
        return Batch(
            index, observation, action, reward, discount, following, mask, next_mask, fields
        )

    def observations(self, index: Tensor) -> Any:
        starts = _rows(self.action_frames, index + self._first)
        return self._read(starts[..., 1 : 1 + self.frames.depth])[0]

    def latest_of(self, env_index: int, count: int) -> np.ndarray:
        """The indices of an environment's latest steps that are still here, oldest first."""
        ages = np.arange(min(count, self.size // self.stride), 0, -1)
        return (self.cursor + env_index - ages * self.stride) % self.capacity

    def take_new_rewards(self) -> np.ndarray:
        """[seeds, steps]: those that have come since the last call."""
        rewards, self._new_rewards = self._new_rewards, []
        seeds = len(self.reward_flags)
        by_step = np.array(rewards, np.float64).reshape(len(rewards), seeds, -1 if rewards else 0)
        return by_step.swapaxes(0, 1).reshape(seeds, -1)

    def _read(self, frame_numbers: Tensor) -> tuple[Any, Tensor | None]:
        leaves = self.frames.read(frame_numbers)
        return nest(self.paths, leaves), leaves[-1] if len(leaves) > len(self.paths) else None

    def state_dict(self) -> dict[str, Any]:
        """A dataset is read again on resuming, so only a fingerprint of it is saved."""
        tables = (self.action_frames, self.reward_flags, *self.frames.stores)
        return {
            "fingerprint": [zlib.crc32(table.cpu().contiguous().numpy().data) for table in tables]
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved, now = state["fingerprint"], self.state_dict()["fingerprint"]
        # Before format 3, the fingerprint left the observations out.
        require(saved == now[: len(saved)], "the dataset has changed since the run began")
        self._new_rewards.clear()  # They were counted before the checkpoint.


class ReplayBuffer(Transitions):
    """A ring for each seed, which its environments fill side by side."""

    STATE = ("frames", "size", "cursor", "_continues")
    frames: FrameRing

    def __init__(
        self,
        interface: Interface,
        shape: tuple[int, int],
        capacity: int,
        n_step: int,
        gamma: float,
        device: torch.device,
    ) -> None:
        """`shape` is (seeds, environments for each)."""
        seeds, envs = shape
        rows = -(-capacity // envs)
        frames = FrameRing(interface, seeds * envs, rows, device)
        columns = 1 + 2 * interface.frame_stack
        # A window may reach steps that are yet to be written: they must read as not continuing.
        action_frames = _lazy_zeros((seeds, rows * envs, columns), np.int64, device)
        reward_flags = _lazy_zeros((seeds, rows * envs, 3), np.float32, device)
        super().__init__(
            interface, Tables(frames, action_frames, reward_flags), envs, n_step, gamma
        )
        self.size = self.cursor = 0
        self._continues = np.zeros(seeds * envs, bool)
        # A step is put together here, column by column, and goes to the device in two copies.
        whole = np.zeros((seeds * envs, columns), np.int64)
        flags = np.zeros((seeds * envs, 3), np.float32)
        self._new_rows = whole.reshape(seeds, envs, -1), flags.reshape(seeds, envs, -1)
        self._columns = (whole[:, 0], *np.split(whole[:, 1:], 2, axis=1), *flags.T)
        self._action_frames, self._reward_flags = writable(action_frames), writable(reward_flags)

    @staticmethod
    def bytes_needed(interface: Interface, seeds: int, capacity: int) -> int:
        tables = 8 * (1 + 2 * interface.frame_stack) + 4 * 3
        return seeds * capacity * (FrameRing.bytes_for_a_step(interface) + tables)

    def begin(self, observation: Observations, rows: np.ndarray) -> None:
        """Say that the environments in `rows` start an episode here, without having ended one."""
        self.frames.begin(observation, rows)
        self._continues[rows] = False

    def add(self, actions: np.ndarray, step: Outcome, continues: np.ndarray | None = None) -> slice:
        """Store one step of every environment. Returns where, in each seed's ring.

        Where `continues` is false, the n-step returns of earlier steps stop short of this one.
        """
        action, now, following, reward, alive, joined = self._columns
        action[...], now[...] = actions, self.frames.current
        following[...], reward[...] = self.frames.advance(step), step.reward
        joined[...] = self._continues if continues is None else self._continues & continues
        alive.fill(1)
        self._continues.fill(True)
        for row in step.ended:
            alive[row], self._continues[row] = not step.terminated[row], False

        index = slice(self.cursor, self.cursor + self.stride)
        self._action_frames[:, index], self._reward_flags[:, index] = self._new_rows
        self.cursor = index.stop % self.capacity
        self.size = max(self.size, index.stop)
        if self.size == self.capacity:  # The oldest step does not continue the newest.
            self._reward_flags[:, self.cursor : self.cursor + self.stride, 2] = 0
        self._new_rewards.append(step.reward)
        return index

    def store_field(self, name: str, index: slice, values: np.ndarray) -> None:
        """`values` is [seeds, envs, ...]. Floats are kept as float32, as networks take them."""
        if name not in self.fields:
            dtype = np.float32 if values.dtype.kind == "f" else values.dtype
            shape = (len(values), self.capacity, *values.shape[2:])
            self.fields[name] = _lazy_zeros(shape, dtype, self.device)
        table = self.fields[name]
        require(
            values.shape[2:] == table.shape[2:]
            and (table.is_floating_point() or values.dtype.kind != "f"),
            f"replay.fields.{name} must give the same shape and kind of number at every step",
        )
        writable(table)[:, index] = values

    def state_dict(self) -> dict[str, Any]:
        """Only the filled part leaves the device, and no second copy is made there."""

        def filled(table: Tensor) -> Tensor:
            return table[:, : self.size].to("cpu", copy=True)

        return {
            **Stateful.state_dict(self),
            "action_frames": filled(self.action_frames),
            "reward_flags": filled(self.reward_flags),
            "fields": {name: filled(table) for name, table in self.fields.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        Stateful.load_state_dict(self, state)
        action_frames = state["action_frames"].clone()
        action_frames[..., 1:] = self.frames.renumbered(
            action_frames[..., 1:], state["frames"]["ring_size"]
        )
        self.action_frames[:, : self.size] = action_frames
        self.reward_flags[:, : self.size] = state["reward_flags"]
        for name, values in state["fields"].items():
            self.store_field(name, slice(self.size), values.numpy())


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """table[index] over the first two axes as one: the quickest such lookup that PyTorch has."""
    if table.dim() == 3:
        return torch.embedding(table.flatten(0, 1), index)
    rows = table.flatten(0, 1).index_select(0, index.flatten())
    return rows.view(*index.shape, *table.shape[2:])


def _lazy_zeros(shape: tuple[int, ...], dtype: Any, device: torch.device) -> Tensor:
    """NumPy's zeros take no memory or time until they are written."""
    return torch.from_numpy(np.zeros(shape, dtype)).to(device)
