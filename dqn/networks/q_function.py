"""From raw observations to Q-values: all that acting needs, and all that a policy file holds."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.batch import ForEachMember, WithState
from dqn.envs.spaces import Interface, Observations, nest
from dqn.exploration import LOWEST
from dqn.networks.encoder import Encoder
from dqn.networks.q_network import QNetwork
from dqn.tensors.transfer import OnDevice, to_host

_COPY = re.compile(r"(.+?\.copies)\.(\d+)\.(.+)")  # a tensor of one seed's own module


class QFunction(nn.Module):
    reward_scale: Tensor  # [seeds, 1]: the network's unit of value

    def __init__(
        self, interface: Interface, encoder: Encoder, network: QNetwork, num_seeds: int
    ) -> None:
        super().__init__()
        self.interface, self.num_seeds = interface, num_seeds
        self.encoder, self.network = encoder, network
        self.register_buffer("reward_scale", torch.ones(num_seeds, 1))
        self.stand_in: list[nn.Module] = []  # A module here does the network's work, unsaved.
        # Each seed's, of any wrappers that normalise. It has learned on what they give with those.
        self.wrapper_statistics: list[dict[str, Any]] = [{} for _ in range(num_seeds)]

    @property
    def device(self) -> torch.device:
        return self.reward_scale.device

    def forward(self, *leaves: Tensor) -> Tensor:
        """[seeds, batch, actions] in the network's units, from one [seeds, batch, ...] a leaf."""
        return self._estimate(nest(self.encoder.paths, leaves)).q

    def of_each_member(self, *leaves: Tensor) -> Tensor:
        """An ensemble's, [seeds, members x batch, actions]."""
        return self._estimate(ForEachMember(nest(self.encoder.paths, leaves))).q

    def step(self, state: Tensor, *leaves: Tensor) -> Tensor:
        """A recurrent network's, and then its core's new state, in one tensor for one transfer."""
        estimate = self._estimate(WithState(nest(self.encoder.paths, leaves), state))
        return torch.cat([estimate.q, estimate.core_state], -1)

    def _estimate(self, observation: Any) -> Any:
        network = self.stand_in[0] if self.stand_in else self.network
        with torch.no_grad():
            return network(self.encoder(observation))

    def on_host(
        self, observation: Observations, forward: Callable[..., Tensor] | None = None
    ) -> np.ndarray:
        """The Q-values from arrays of [seeds x batch, ...], with -inf for the masked actions."""
        arrays = [array.reshape(self.num_seeds, -1, *array.shape[1:]) for array in observation]
        q = (forward or OnDevice(self, self.device))(*arrays[: len(self.interface.leaves)])
        # fmax drops NaN: a seed that has diverged must still choose legal actions.
        q = np.fmax(to_host(q), LOWEST)
        return np.where(arrays[-1], q, -np.inf) if self.interface.mask_source else q

    def in_env_units(self, q: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # A seed that has diverged is reported as such.
            return q * self.reward_scale.cpu().numpy().reshape(-1, *[1] * (q.ndim - 1))

    def seed_state(self, index: int) -> dict[str, Tensor]:
        """The state of a one-seed QFunction that equals this one's seed number `index`."""
        return {name: tensor.cpu().clone() for name, tensor in self.seed_tensors(index).items()}

    def seed_tensors(self, index: int) -> dict[str, Tensor]:
        """The same as views, so that writing to one changes that seed."""
        tensors = {}
        for name, tensor in self.state_dict().items():
            if (copy := _COPY.fullmatch(name)) is None:
                tensors[name] = tensor[index : index + 1]
            elif int(copy[2]) == index:
                tensors[f"{copy[1]}.0.{copy[3]}"] = tensor
        return tensors
