"""The replay's observations: each frame once, in its own dtype, under a number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.envs.batch import Outcome
from dqn.envs.spaces import Interface, Observations
from dqn.state import Stateful
from dqn.tensors.transfer import writable

RESERVED_BYTES = 100_000_000  # for spare places


class Frames(Stateful):
    """One tensor for each leaf. A frame is an observation, or the newest layer of a stacked one."""

    def __init__(self, stores: list[Tensor], depth: int) -> None:
        self.stores, self.depth = stores, depth

    def read(self, numbers: Tensor) -> list[Tensor]:
        """The observations made of the frames `numbers`, [seeds, batch, depth]."""
        observation = []
        for position, store in enumerate(self.stores):
            # Only a lone Box is stacked. A mask that comes with it belongs to the newest frame.
            wanted = numbers if self.depth > 1 and position == 0 else numbers[..., -1]
            frames = store.index_select(0, wanted.flatten())
            observation.append(frames.view(*wanted.shape, *store.shape[1:]))
        return observation


class FrameRing(Frames):
    """A ring of the frames that were acted on, followed by spare places.

    A step's next observation is the following step's own, except at an episode's end: that one
    takes a spare place until its step is overwritten.
    """

    STATE = ("current", "_time", "_spare_until")

    def __init__(self, interface: Interface, envs: int, rows: int, device: torch.device) -> None:
        self.depth, self._envs = interface.frame_stack, np.arange(envs)[:, None]
        self._ring_rows = rows + self.depth  # The oldest step still needs the frames before it.
        self._ring_size = self._ring_rows * envs
        self._spare_until = np.zeros(envs + rows * envs // 200, np.int64)
        self._time = self._next_spare = 0
        self.current = np.zeros((envs, self.depth), np.int64)  # of each environment's observation
        # Memory costs nothing until it is written, and to move the frames later costs time.
        affordable = RESERVED_BYTES // self.bytes_for_a_step(interface)
        size = self._ring_size + max(len(self._spare_until), min(4 * self._ring_size, affordable))
        samples = map(torch.from_numpy, self._newest(interface.empty(1)))
        stores = [x.new_empty(size, *x.shape[1:], device=device) for x in samples]
        super().__init__(stores, self.depth)
        self._writable = [writable(store) for store in stores]

    @staticmethod
    def bytes_for_a_step(interface: Interface) -> int:
        first, *others = interface.empty(1)
        return first.nbytes // interface.frame_stack + sum(array.nbytes for array in others)

    def begin(self, observation: Observations, rows: np.ndarray) -> None:
        # In spare places: an earlier step may still need the frame that lies in the ring.
        self.current[rows] = np.reshape(self._keep_aside(observation, rows.tolist()), (-1, 1))

    def advance(self, step: Outcome) -> np.ndarray:
        """Store the new observations. Returns the frame numbers of each step's next observation."""
        start = self._time % self._ring_rows * len(self._envs)
        self._time += 1
        for position, frames in enumerate(self._newest(step.observation)):
            self._writable[position][start : start + len(frames)] = frames
        following = numbers = start + self._envs
        if self.depth > 1:
            following = np.concatenate([self.current[:, 1:], numbers], axis=1)
            ended = (step.terminated | step.truncated)[:, None]
            numbers = np.where(ended, numbers, following)  # A first frame fills its stack.
        self.current = numbers
        if step.ended:
            following, finals = (
                following.copy(),
                self._keep_aside(step.final_observation, step.ended),
            )
            for row, number in zip(step.ended, finals, strict=True):
                following[row, -1] = number
        return following

    def state_dict(self) -> dict[str, Any]:
        """Views of the parts in use, as arrays, so that saving neither copies nor pads them."""
        ring, spare = self._in_use()
        return {
            **super().state_dict(),
            "ring_size": self._ring_size,
            "ring": [store[ring].cpu().numpy() for store in self.stores],
            "spare": [store[spare].cpu().numpy() for store in self.stores],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The saved ring may be of another size, if it had not wrapped: a run can be extended."""
        until = np.asarray(state["_spare_until"])
        growth = (self._ring_size - state["ring_size"]) // len(self._envs)
        self._fit_spare_places(max(len(until), len(self._spare_until)))
        until = np.pad(until + growth * (until > 0), (0, len(self._spare_until) - len(until)))
        current = self.renumbered(state["current"], state["ring_size"])
        super().load_state_dict({**state, "_spare_until": until, "current": current})
        for store, ring, spare in zip(self.stores, state["ring"], state["spare"], strict=True):
            store[: len(ring)] = torch.as_tensor(ring)
            store[self._ring_size : self._ring_size + len(spare)] = torch.as_tensor(spare)

    def renumbered(self, numbers: Any, ring_size: int) -> Any:
        """Frame numbers from a ring of `ring_size`, whose spare places began elsewhere."""
        return numbers + (numbers >= ring_size) * (self._ring_size - ring_size)

    def _keep_aside(self, observation: Observations, rows: Sequence[int]) -> list[int]:
        numbers = [self._ring_size + self._take_spare_place() for _ in rows]
        for store, frames in zip(self._writable, self._newest(observation), strict=True):
            for number, row in zip(numbers, rows, strict=True):
                store[number] = frames[row]
        return numbers

    def _take_spare_place(self) -> int:
        # Places come free in the order that they were taken, so a search is seldom needed.
        until, place = self._spare_until, self._next_spare
        if place >= len(until) or until.item(place) > self._time:
            place = int((until <= self._time).argmax())
            if until[place] > self._time:
                place = len(until)
                self._fit_spare_places(2 * place)
        self._spare_until[place], self._next_spare = self._time + self._ring_rows, place + 1
        return place

    def _in_use(self) -> tuple[slice, slice]:
        ring = slice(min(self._time, self._ring_rows) * len(self._envs))
        return ring, slice(self._ring_size, self._ring_size + np.count_nonzero(self._spare_until))

    def _fit_spare_places(self, count: int) -> None:
        if count == len(self._spare_until):
            return
        self._spare_until = np.pad(self._spare_until, (0, count - len(self._spare_until)))
        size, earlier = self._ring_size + count, self.stores
        if size <= len(earlier[0]):
            return
        self.stores = [store.new_empty(size, *store.shape[1:]) for store in earlier]
        self._writable = [writable(store) for store in self.stores]
        for store, old in zip(self.stores, earlier, strict=True):
            for used in self._in_use():
                store[used] = old[used]

    def _newest(self, observation: Observations) -> Observations:
        return [observation[0][:, -1], *observation[1:]] if self.depth > 1 else observation
