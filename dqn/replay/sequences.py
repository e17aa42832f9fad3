"""Sequences of steps, for a recurrent network (Kapturowski et al. 2019).

A sequence runs on through the ends of episodes, so none of it is padding. Wherever a step does
not follow the one before, the network starts again from the state that was stored with it.
"""

import numpy as np
import torch
from torch import Tensor

from dqn.batch import AfterHistory, Batch, History
from dqn.replay.samplers import Newest, Sampler, Widened

STORED_STATE = "network_state"  # the replay's field
SHARE_OF_LARGEST = 0.9  # in a sequence's priority; the rest is the mean


class Sequences(Widened):
    """Each step that `sampler` draws becomes the middle of `length` steps to learn from."""

    def __init__(self, sampler: Sampler, length: int, burn_in: int, state_size: int) -> None:
        """The `burn_in` steps before those only bring the state up to date."""
        super().__init__(sampler)
        self.length, self.burn_in, self.state_size = length, burn_in, state_size
        # Past the newest step lie the oldest, which a run with no replay must not learn from.
        self._steps_before = length - 1 if isinstance(sampler, Newest) else length // 2
        self._actions = self.replay.interface.actions.count

    def draw(self, progress: float) -> list[np.ndarray]:
        return [np.array([self.replay.size]), *self.sampler.draw(progress)]

    def batch(self, *drawn: Tensor) -> Batch:
        middles = self.sampler.batch(*drawn[1:])
        first = middles.index - self._steps_before * self.replay.stride
        batch = self.starting_at(first, self.length, drawn[0])
        if middles.weight is None:
            return batch
        weight = middles.weight[..., None].expand(-1, -1, self.length)
        return batch._replace(weight=weight.flatten(1))

    def whole_replay(self, index: Tensor) -> Batch:
        """`index` goes through a full replay, one environment after another."""
        length = self.replay.capacity // self.replay.stride
        return self.starting_at(index[:, ::length], length, self.replay.capacity)

    def starting_at(self, first: Tensor, length: int, size: Tensor | int) -> Batch:
        """A batch of [sequences x length] transitions. `size` is the replay's."""
        replay = self.replay

        def index(start: int, stop: int) -> Tensor:
            time = torch.arange(start, stop, device=first.device)
            return (first[..., None] + replay.stride * time) % size

        # The last n-step return reaches n - 1 steps past the others.
        steps, ahead = index(0, length + replay.n_step - 1), replay.n_step - 1
        burn_in = self._history(index(-self.burn_in, 0), size) if self.burn_in else None
        history = longer = self._history(steps[..., :length], size, burn_in)
        batch = self.sampler.at(steps[..., :length].flatten(1))

        # The step of its sequence at which each transition ends.
        last = torch.arange(length, device=first.device).expand(*first.shape, -1)
        if ahead:
            longer = self._history(steps, size, burn_in)
            continues = _column(replay.reward_flags, 2, steps[..., 1:])
            last = last + continues.unfold(-1, ahead, 1).cumprod(-1).sum(-1).long()
        action = _column(replay.action_frames, 0, steps.gather(-1, last)).flatten(1)
        following = AfterHistory(batch.next_observation, longer, last, self._one_hot(action))
        return batch._replace(observation=history, next_observation=following)

    def reprioritize(self, index: Tensor, priority: Tensor) -> None:
        """Each step gets its sequence's priority, or the highest where sequences overlap."""
        if self.sampler.has_priorities:
            each = self.priority_of_drawn(priority).repeat_interleave(self.length, 1)
            highest = each.new_zeros(len(index), self.replay.capacity)
            highest.scatter_reduce_(1, index, each, "amax")
            self.sampler.reprioritize(index, highest.gather(1, index))

    def priority_of_drawn(self, priority: Tensor) -> Tensor:
        by_sequence = priority.unflatten(1, (-1, self.length))
        return torch.lerp(by_sequence.mean(-1), by_sequence.amax(-1), SHARE_OF_LARGEST)

    def _history(
        self, steps: Tensor, size: Tensor | int, burn_in: History | None = None
    ) -> History:
        replay, before = self.replay, (steps - self.replay.stride) % size
        # Within an episode, and only there, a step begins on the frame that the last one ended on.
        frames, batch = replay.action_frames, replay.batch(steps.flatten(1))
        follows = _column(frames, replay.frames.depth, steps) == _column(frames, -1, before)
        follows = follows[..., None].float()
        if STORED_STATE in batch.fields:
            state = batch.fields[STORED_STATE].unflatten(1, steps.shape[1:])
        else:  # A dataset has no states, so only its previous actions are known.
            action = self._one_hot(_column(frames, 0, before)) * follows
            state = torch.nn.functional.pad(action, (self.state_size - action.shape[-1], 0))
        return History(batch.observation, state, follows, burn_in)

    def _one_hot(self, action: Tensor) -> Tensor:
        return torch.nn.functional.one_hot(action, self._actions).float()


def _column(table: Tensor, column: int, index: Tensor) -> Tensor:
    """Each seed's table[index, column]. The seeds share a dataset's table."""
    return table[..., column].expand(len(index), -1).gather(1, index.flatten(1)).view_as(index)
