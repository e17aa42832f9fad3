"""The replay buffer. It stores single steps, and makes n-step transitions as it samples."""

import zlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn.common.errors import require
from dqn.envs.batch import Step
from dqn.envs.spaces import Interface, Observations
from dqn.replay.frames import FrameRing, Frames
from dqn.state import Stateful
from dqn.transfer import writable


class Batch(NamedTuple):
    """Each tensor is [seeds, batch, ...]."""

    place: Tensor  # where each transition starts in the replay
    observation: list[Tensor]
    action: Tensor
    reward: Tensor  # the discounted sum over the k <= n steps that the episode allows
    discount: Tensor  # 0 after a termination, otherwise gamma^k
    next_observation: list[Tensor]
    weight: Tensor | None = None  # importance weights


class Transitions(Stateful):
    """Steps to sample from. A step's successor in its episode lies `stride` places on."""

    def __init__(
        self,
        frames: Frames,
        links: Tensor,
        outcomes: Tensor,
        stride: int,
        n_step: int,
        gamma: float,
    ) -> None:
        """Both tables are [seeds, capacity, columns], or [1, ...] if the seeds share them.

        links: the action, the observation's frame numbers, and the next observation's.
        outcomes: the reward, 0 if the step terminated (else 1), and 1 if it continues the step
        before it (else 0).
        """
        self.frames, self.links, self.outcomes, self.device = frames, links, outcomes, links.device
        self.capacity = self.size = links.shape[1]
        self.stride, self.n_step, self.gamma = stride, n_step, gamma
        self._first = torch.arange(len(links), device=links.device)[:, None] * self.capacity
        ahead = torch.arange(n_step, device=links.device)
        self._ahead, self._powers = ahead * stride, gamma ** ahead.float()

    def batch(self, index: Tensor) -> Batch:
        """The transitions that start at `index`, [seeds, batch]."""
        first = index + self._first
        links = last_links = _rows(self.links, first)
        if self.n_step == 1:
            reward, alive, _ = _rows(self.outcomes, first).unbind(-1)
            discount = alive * self.gamma
        else:
            window = (index[..., None] + self._ahead) % self.capacity + self._first[..., None]
            rewards, alive, continues = _rows(self.outcomes, window).unbind(-1)
            continues[..., 0].fill_(1)
            inside = continues.cumprod(-1)  # 1 up to the episode's end, or the newest step
            weights = inside * self._powers
            last = inside.sum(-1, keepdim=True).long() - 1
            reward = (rewards * weights).sum(-1)
            discount = (alive * weights).gather(-1, last).squeeze(-1) * self.gamma
            last_links = _rows(self.links, window.gather(-1, last).squeeze(-1))
        depth = self.frames.depth
        observation = self.frames.read(links[..., 1 : 1 + depth])
        next_observation = self.frames.read(last_links[..., 1 + depth :])
        return Batch(index, observation, links[..., 0], reward, discount, next_observation)

    def state_dict(self) -> dict[str, Any]:
        """A dataset is read again on resuming, so only a fingerprint of it is saved."""
        tables = (self.links, self.outcomes, *self.frames.stores)
        return {
            "fingerprint": [zlib.crc32(table.cpu().contiguous().numpy().data) for table in tables]
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved, now = state["fingerprint"], self.state_dict()["fingerprint"]
        # Before format 3, the fingerprint left the observations out.
        require(saved == now[: len(saved)], "the dataset has changed since the run began")

    def rewards(self, index: Tensor) -> Tensor:
        return _rows(self.outcomes, index + self._first)[..., 0]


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
        links = _lazy_zeros((seeds, rows * envs, columns), np.int64, device)
        outcomes = _lazy_zeros((seeds, rows * envs, 3), np.float32, device)
        super().__init__(frames, links, outcomes, envs, n_step, gamma)
        self.size = self.cursor = 0
        self._continues = np.zeros(seeds * envs, bool)
        self._new_links = np.zeros((seeds * envs, columns), np.int64)
        self._new_outcomes = np.zeros((seeds * envs, 3), np.float32)
        self._links, self._outcomes = writable(links), writable(outcomes)

    @staticmethod
    def bytes_needed(interface: Interface, seeds: int, capacity: int) -> int:
        tables = 8 * (1 + 2 * interface.frame_stack) + 4 * 3
        return seeds * capacity * (FrameRing.bytes_for_a_step(interface) + tables)

    def begin(self, observation: Observations, rows: np.ndarray) -> None:
        """Say that the environments in `rows` start an episode here, without having ended one."""
        self.frames.begin(observation, rows)
        self._continues[rows] = False

    def add(self, actions: np.ndarray, step: Step, joins: np.ndarray | None = None) -> slice:
        """Store one step of every environment. Returns where, in each seed's ring.

        Where `joins` is false, the n-step returns of earlier steps stop short of this one.
        """
        links, outcomes, depth = self._new_links, self._new_outcomes, self.frames.depth
        links[:, 0] = actions
        links[:, 1 : 1 + depth] = self.frames.current
        links[:, 1 + depth :] = self.frames.advance(step)
        outcomes[:, 0], outcomes[:, 1] = step.reward, 1.0
        outcomes[:, 2] = self._continues if joins is None else self._continues & joins
        self._continues.fill(True)
        for row in step.ended:
            outcomes[row, 1], self._continues[row] = not step.terminated[row], False

        place = slice(self.cursor, self.cursor + self.stride)
        self._links[:, place] = links.reshape(-1, self.stride, links.shape[1])
        self._outcomes[:, place] = outcomes.reshape(-1, self.stride, 3)
        self.cursor = place.stop % self.capacity
        self.size = max(self.size, place.stop)
        if self.size == self.capacity:  # The oldest step does not continue the newest.
            self._outcomes[:, self.cursor : self.cursor + self.stride, 2] = 0
        return place

    def state_dict(self) -> dict[str, Any]:
        """Only the filled part leaves the device, and no second copy is made there."""
        tables = {"links": self.links, "outcomes": self.outcomes}
        filled = {name: x[:, : self.size].to("cpu", copy=True) for name, x in tables.items()}
        return {**Stateful.state_dict(self), **filled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        Stateful.load_state_dict(self, state)
        links = state["links"].clone()
        links[..., 1:] = self.frames.renumbered(links[..., 1:], state["frames"]["ring_size"])
        self.links[:, : self.size] = links
        self.outcomes[:, : self.size] = state["outcomes"]


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """table[index] over the first two axes as one: the quickest such lookup that PyTorch has."""
    return torch.embedding(table.flatten(0, 1), index)


def _lazy_zeros(shape: tuple[int, ...], dtype: type, device: torch.device) -> Tensor:
    """NumPy's zeros take no memory or time until they are written."""
    return torch.from_numpy(np.zeros(shape, dtype)).to(device)
