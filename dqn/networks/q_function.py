"""From raw observations to Q-values: all that acting needs, and all that a policy file holds."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dqn.capture import Captured, eagerly
from dqn.config import NetworkConfig
from dqn.envs.spaces import Interface, Observations
from dqn.networks.encoder import Encoder
from dqn.networks.q_network import QNetwork
from dqn.networks.units import RewardUnit
from dqn.streams import Streams

LOWEST = np.finfo(np.float32).min


class QFunction(nn.Module):
    def __init__(
        self,
        interface: Interface,
        config: NetworkConfig,
        standardize: bool,
        noisy: bool,
        seeds: Sequence[int],
    ) -> None:
        super().__init__()
        self.interface, self.config, self.num_seeds = interface, config, len(seeds)
        self.standardize, self.noisy = standardize, noisy
        self.encoder = Encoder(interface, len(seeds), standardize, config.background == "mean")
        self.unit = RewardUnit(len(seeds))
        random = Streams(seeds, "weights")
        self.network = QNetwork(self.encoder, interface.actions.count, config, noisy, random)
        self._captured: Captured[Tensor] | None = None

    def forward(self, *observation: Tensor) -> Tensor:
        """[seeds, batch, actions] in the network's units, from one [seeds, batch, ...] a leaf."""
        return self.network.q_values(self.encoder.forward(observation))

    def capture(self, setting: bool | None) -> None:
        """For a run, in which nothing moves the weights. A user's policy has no such promise."""
        self._captured = Captured(self._without_gradients, self.unit.size.device, setting)

    def on_host(self, observation: Observations) -> np.ndarray:
        """The same from arrays of [seeds x batch, ...], with -inf for the masked actions."""
        arrays = [array.reshape(self.num_seeds, -1, *array.shape[1:]) for array in observation]
        if self._captured:
            q = self._captured(*arrays).cpu().numpy()
        else:
            q = eagerly(self._without_gradients, self.unit.size.device, *arrays).cpu().numpy()
        # fmax drops NaN: a seed that has diverged must still choose legal actions.
        q = np.fmax(q, LOWEST)
        return np.where(arrays[-1], q, -np.inf) if self.interface.mask_source else q

    def _without_gradients(self, *observation: Tensor) -> Tensor:
        with torch.no_grad():
            return self.forward(*observation)

    def in_env_units(self, q: np.ndarray) -> np.ndarray:
        return q * self.unit.size.cpu().numpy().reshape(-1, *[1] * (q.ndim - 1))

    def seed_state(self, index: int) -> dict[str, Tensor]:
        """The state of a one-seed QFunction that equals this one's seed number `index`."""
        state = {}
        for name, tensor in self.state_dict().items():
            copy = re.fullmatch(r"(network\.torsos\.\d+\.copies)\.(\d+)\.(.+)", name)
            if copy is None:
                state[name] = tensor[index : index + 1]
            elif int(copy[2]) == index:
                state[f"{copy[1]}.0.{copy[3]}"] = tensor
        return {name: tensor.cpu().clone() for name, tensor in state.items()}
