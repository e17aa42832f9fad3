"""A Q-network with a memory (Hausknecht and Stone 2015): a core after the first hidden layer.

Its state is the core's, followed by the previous action as a one-hot row. Zeros begin an episode.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dqn.batch import AfterHistory, History, WithState
from dqn.networks.cores import Core
from dqn.networks.q_network import QNetwork
from dqn.networks.scaling import SPARSE_SIZE
from dqn.tensors.rng import Rng


class RecurrentEstimate(NamedTuple):
    q: Tensor
    outputs: Tensor
    features: Tensor
    core_state: Tensor  # after the observation


class RecurrentQNetwork(QNetwork):
    def __init__(self, *arguments: Any, core: Callable[..., Core], **options: Any) -> None:
        """`core` is made from the width of its input."""
        self._make_core = core
        super().__init__(*arguments, **options)
        self.state_size = self.core.size + self.actions

    def forward(self, given: Any) -> RecurrentEstimate:  # type: ignore[override]
        """A bare observation counts as the first of its episode."""
        if isinstance(given, History):
            x, state = (y.flatten(-3, -2) for y in self._unroll(given))
        else:
            observation, before = self._observation_and_state(given)
            x = self._through_torsos(observation)
            if before is None:
                before = x.new_zeros(*x.shape[:-1], self.state_size)
            state, action = before.split([self.core.size, self.actions], -1)
            x, projected = self._inputs(x, action)
            state = self.core(projected, state)
        # The observation also goes round the core, so that a task with no need of it is not harder.
        x = torch.cat([x, self.core.output(state)], -1)
        return RecurrentEstimate(*self._estimate(x), state)

    def _observation_and_state(self, given: Any) -> tuple[Any, Tensor | None]:
        if isinstance(given, AfterHistory):
            _, states = self._unroll(given.history)
            states = states.flatten(0, -2).index_select(0, _in_rows(given.step, states))
            states = states.view(*given.action.shape[:-1], -1)
            return given.observation, torch.cat([states, given.action], -1)
        return given if isinstance(given, WithState) else (given, None)

    def _unroll(self, history: History) -> tuple[Tensor, Tensor]:
        """The first layer's output at each step, and the core's state after it."""
        stored, action = history.state.split([self.core.size, self.actions], -1)
        if history.burn_in is not None:  # It freshens a stale state (Kapturowski et al. 2019).
            with torch.no_grad():
                fresh = self._unroll(history.burn_in)[1][..., -1:, :]
                first = torch.lerp(stored[..., :1, :], fresh, history.follows[..., :1, :])
                stored = torch.cat([first, stored[..., 1:, :]], -2)
        inputs = self._inputs(self._through_torsos(history.observation), action.flatten(-3, -2))
        x, projected = (y.unflatten(-2, stored.shape[-3:-1]) for y in inputs)
        is_later = torch.arange(stored.shape[-2], device=stored.device).clamp(max=1).float()
        return x, self.core.unroll(projected, stored, history.follows * is_later[:, None])

    def _inputs(self, x: Tensor, previous_action: Tensor) -> tuple[Tensor, Tensor]:
        # What an episode begins with often matters, and a missing action alone is a faint sign.
        is_first = SPARSE_SIZE * (1 - previous_action.sum(-1, keepdim=True))
        x = self._activated(self.first(torch.cat([x, previous_action, is_first], -1)))
        return x, self.core.project(x).float()

    def _make_trunk(self, inputs: int, hidden: Sequence[int], dense: Any, rng: Rng) -> list[int]:
        self.first = dense(inputs + self.actions + 1, hidden[0], rng)
        self.core = self._make_core(hidden[0], rng=rng)
        return [hidden[0] + self.core.width, *hidden[1:]]


def _in_rows(step: Tensor, states: Tensor) -> Tensor:
    """From a step of each sequence to a row of all the sequences' states, laid end to end."""
    sequences = torch.arange(states.shape[:-2].numel(), device=step.device)
    return (step + states.shape[-2] * sequences.view(*step.shape[:-1], 1)).flatten()
