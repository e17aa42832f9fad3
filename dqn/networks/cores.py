"""Recurrent cores: from an input and the state before it to the state after it.

A sequence is [sequences, steps, width]. A step takes over the state of the one before where
`follows` is 1. Elsewhere, as at an episode's start, it takes the state that was `stored` with it.
"""

import math

import torch
from torch import Tensor, nn

from dqn.networks.layers import Dense
from dqn.tensors.rng import Rng
from dqn.tensors.scan import linear_recurrence


class Core(nn.Module):
    """`project` is the part of a step that needs no state, so all steps can take it at once."""

    def __init__(self, inputs: int, projected: int, width: int, size: int, rng: Rng) -> None:
        """The state has `size` numbers, and the output `width`."""
        super().__init__()
        self.width, self.size, self.project = width, size, Dense(inputs, projected, rng)

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        raise NotImplementedError

    def output(self, state: Tensor) -> Tensor:
        return state

    def unroll(self, projected: Tensor, stored: Tensor, follows: Tensor) -> Tensor:
        """The state after each step. The first step follows none."""
        states: list[Tensor] = []
        each_step = zip(projected.unbind(-2), stored.unbind(-2), follows.unbind(-2), strict=True)
        for x, own, goes_on in each_step:
            states.append(self(x, torch.lerp(own, states[-1], goes_on) if states else own))
        return torch.stack(states, -2)


class LSTM(Core):
    """Hochreiter and Schmidhuber 1997, with a forget gate. The state is (h, c)."""

    def __init__(self, inputs: int, width: int, rng: Rng) -> None:
        super().__init__(inputs, 4 * width, width, 2 * width, rng)
        self.recur = Dense(width, 4 * width, rng)

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        h, c = state.chunk(2, -1)
        write, keep, candidate, read = (projected + self.recur(h)).chunk(4, -1)
        c = keep.sigmoid() * c + write.sigmoid() * candidate.tanh()
        return torch.cat([read.sigmoid() * c.tanh(), c], -1)

    def output(self, state: Tensor) -> Tensor:
        return state[..., : self.width]


class GRU(Core):
    """Cho et al. 2014, in the form of `nn.GRU`."""

    def __init__(self, inputs: int, width: int, rng: Rng) -> None:
        super().__init__(inputs, 3 * width, width, width, rng)
        self.recur = Dense(width, 3 * width, rng)

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        x, h = projected.chunk(3, -1), self.recur(state).chunk(3, -1)
        reset, keep = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
        return torch.lerp((x[2] + reset * h[2]).tanh(), state, keep)


class Linear(Core):
    """h' = keep e^(i angle) h + (1 - keep) u, with a complex h, and keep and u from the input.

    The gate holds on to an event, as in minGRU (Feng et al. 2024). The turning tells how long ago
    it was, as in the LRU (Orvieto et al. 2023). Since neither depends on h, a whole sequence takes
    a few large operations, and not a few for each step.
    """

    LONGEST_LIFE = 200  # steps that a channel remembers, at the start of learning
    gain: Tensor

    def __init__(self, inputs: int, width: int, rng: Rng) -> None:
        super().__init__(inputs, width, width, width, rng)
        lifetime = torch.from_numpy(self.LONGEST_LIFE ** rng.uniform(1, width // 2)).float()
        self.project.bias.detach()[..., : width // 2] = lifetime.log()
        # Otherwise a single event would leave only a faint mark on a slow channel.
        self.register_buffer("gain", (1 + lifetime[:, None]).sqrt())

    def forward(self, projected: Tensor, state: Tensor) -> Tensor:
        keep, written = self._gates(projected, self.gain)
        none, one = self._turns(2, state.device)
        return torch.addcmul(written * none, keep, _times(_complex(state), one)).flatten(-2)

    def unroll(self, projected: Tensor, stored: Tensor, follows: Tensor) -> Tensor:
        """Seen from a frame that turns with it, h only decays, which is a real recurrence."""
        steps, device = projected.shape[-2], projected.device
        keep, written = self._gates(projected, self.gain[..., None, :, :])
        back = self._turns(steps + 1, device, start=1, sign=-1)
        restart = _times(_complex(stored * (1 - follows)), back[:-1])
        added = torch.addcmul(written * back[1:], keep, restart)
        states = linear_recurrence(keep * follows[..., None], added, axis=-3)
        return _times(states, self._turns(steps, device)).flatten(-2)

    def _gates(self, projected: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        gate, candidate = _complex(projected).chunk(2, -2)
        keep = gate.sigmoid()
        return keep, (1 - keep) * candidate * gain

    def _turns(self, count: int, device: torch.device, start: int = 0, sign: int = 1) -> Tensor:
        """e^(sign i angle (t - start)) for each t below `count`. A quarter do not turn."""
        angle = torch.linspace(-1 / 3, 1, self.width // 2, device=device)
        angle = sign * math.pi * angle.clamp(min=0) ** 2
        phase = (torch.arange(count, device=device) - start)[:, None] * angle
        return torch.stack([phase.cos(), phase.sin()], -2)


def _complex(state: Tensor) -> Tensor:
    """[2, channels]: the real parts, and the imaginary ones."""
    return state.unflatten(-1, (2, -1))


def _times(z: Tensor, w: Tensor) -> Tensor:
    (real, imaginary), (cos, sin) = z.chunk(2, -2), w.unbind(-2)
    return torch.addcmul(real * w, imaginary, torch.stack([-sin, cos], -2))


CORES = {"linear": Linear, "gru": GRU, "lstm": LSTM}
