"""Target sync: a slowly moving copy of the network keeps the regression's targets still."""

import copy

from dqn.config import TargetSyncConfig
from dqn.networks.flat import FlatWeights
from dqn.networks.heads import Categorical
from dqn.networks.q_network import QNetwork
from dqn.state import Stateful


class TargetNetwork(Stateful):
    STATE = ("network",)

    def __init__(self, online: QNetwork, weights: FlatWeights, config: TargetSyncConfig) -> None:
        self.config, self._online, self._online_weights = config, online, weights
        self.network = online  # the ablation: targets move with every update
        if config.enabled:
            # A categorical head is only its support, on which both networks must agree.
            shared = {id(online.head): online.head} if isinstance(online.head, Categorical) else {}
            self.network = copy.deepcopy(online, shared)
            self._weights = FlatWeights(self.network, len(weights.values))

    def after_update(self, updates: int) -> None:
        """The period counts updates, so it cannot drift with `num_envs` or `steps_per_update`."""
        if not self.config.enabled:
            return
        if self.config.mode == "polyak":
            self._weights.values.lerp_(self._online_weights.values, self.config.tau)
        elif updates % self.config.period_updates == 0:
            self._weights.values.copy_(self._online_weights.values)
        else:
            return
        # Batch norm's statistics belong to the weights, but are not among them.
        buffers = zip(self.network.torsos.buffers(), self._online.torsos.buffers(), strict=True)
        for target, online in buffers:
            target.copy_(online)
