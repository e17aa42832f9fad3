"""All the networks that a run trains, for all seeds at once and for each by itself."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from dqn.batch import Nets
from dqn.common.errors import require
from dqn.envs.spaces import nest
from dqn.networks.heads import Categorical
from dqn.networks.q_function import QFunction
from dqn.networks.q_network import Estimate
from dqn.state import Stateful
from dqn.tensors.flat import FlatWeights
from dqn.tensors.per_seed import PerSeed, view_of
from dqn.tensors.rng import Rng
from dqn.tensors.snapshots import restore, snapshot
from dqn.tensors.views import ViewWatch


class Networks(Stateful):
    STATE = ("q", "target", "extra")

    def __init__(
        self,
        q: QFunction,
        seeds: Sequence[int],
        has_target: bool = True,
        extra: Mapping[str, Callable[[Nets], nn.Module]] | None = None,
    ) -> None:
        """Move `q` to its device first. Each of `extra` makes one seed's module from its `Nets`."""
        self.q, self.seeds, self.online = q, seeds, q.network
        self.weights = FlatWeights(self.online, len(seeds))
        self.target, self.target_weights = self.online, self.weights  # as in the ablation
        if has_target:
            # A categorical head is only its support, on which both networks must agree.
            head = self.online.head
            shared = {id(head): head} if isinstance(head, Categorical) else {}
            self.target = copy.deepcopy(self.online, shared)
            self.target_weights = FlatWeights(self.target, len(seeds))
            self.target.requires_grad_(False)
        self.nets = Nets(
            *(self.online, self.target, self.online.head, {}, q.encoder, q.reward_scale),
            *(self.online.actions, self.online.num_features),
            observation_shape=nest(q.encoder.paths, q.encoder.shapes),
        )
        self.views: list[Nets] = []
        self._watch: ViewWatch | None = None
        self._extra_watch: ViewWatch | None = None

        self._users_modules = [x for x in self.online.modules() if isinstance(x, PerSeed)]
        modules = [*self.online.modules(), *self.target.modules()]
        self.generators = [x.generators for x in modules if isinstance(x, PerSeed)]
        pairs = zip(self.target.named_modules(), self.online.modules(), strict=True)
        # By module, since `self.mean = ...` replaces a buffer.
        self.with_buffers = [(a, b) for (name, a), b in pairs if ".copies." in name and b._buffers]

        self.extra, self._rng = nn.ModuleDict(), Rng(seeds, "extra_networks")
        for name, make in (extra or {}).items():
            self.add_extra(name, lambda index, make=make: make(self.of_seed(index)))  # type: ignore[misc]

    def of_seed(self, index: int) -> Nets:
        """The same networks with no seed axis. They share their memory with the batched ones."""
        if not self.views:
            self._make_views()
        return self.views[index]

    def add_extra(self, name: str, make: Callable[[int], nn.Module]) -> PerSeed:
        require(name not in self.extra, f"two networks or loss terms are called {name}")
        module = PerSeed.make(f"extra_networks.{name}", make, self._rng).to(self.q.device)
        self.extra[name] = self.nets.extra[name] = module
        self.generators.append(module.generators)
        for index, own in enumerate(module.copies):
            self.of_seed(index).extra[name] = own
        return module

    def extra_weights(self) -> dict[str, FlatWeights]:
        """Flattens those extra networks that have weights to learn. Call it once."""
        weights = {
            name: FlatWeights(module, len(self.seeds))
            for name, module in self.extra.items()
            if any(parameter.requires_grad for parameter in module.parameters())
        }
        if self.extra:
            self._extra_watch = ViewWatch([self.extra], [view.extra for view in self.views])
        return weights

    def state_dict(self) -> dict[str, Any]:
        attributes = {name: snapshot(module) for name, module in self._users_own().items()}
        return {**super().state_dict(), "attributes": attributes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, module in self._users_own().items():
            restore(module, state.get("attributes", {}).get(name, {}))

    def _users_own(self) -> dict[str, nn.Module]:
        """They may count in Python, which a module's own state leaves out."""
        networks = nn.ModuleDict(
            {"online": self.online, "target": self.target, "extra": self.extra}
        )
        return {
            name: module
            for name, module in networks.named_modules()
            if not type(module).__module__.startswith(("torch.", "dqn."))
        }

    def draw_noise(self, rng: Rng, occasion: int) -> None:
        self.online.set_noise(rng)
        for generators in self.generators:
            generators.begin(occasion)

    def prepare_update(self, rng: Rng, updates: int) -> None:
        self.take_up_changes()
        self.draw_noise(rng, -updates - 1)
        self.target.set_noise(rng)

    def take_up_changes(self) -> None:
        """Whatever has been done to a seed's view applies from here on."""
        if self._extra_watch:
            self._extra_watch.is_customised()  # Each seed's already runs by itself.
        if self._watch and self._watch.is_customised() != bool(self.q.stand_in):
            self._switch_between_views_and_batch()

    def estimate_for_learning(self, observation: Any) -> Estimate:
        """The only pass in which a torso's batch norm and dropout are in training mode."""
        for module in self._users_modules:
            module.train()
        estimate = self.nets.online(observation)
        for module in self._users_modules:
            module.eval()
        return estimate

    def _make_views(self) -> None:
        for index in range(len(self.seeds)):
            online = view_of(self.online, index)
            self.views.append(
                self.nets._replace(
                    online=online,
                    target=online if self.target is self.online else view_of(self.target, index),
                    head=online.head,
                    extra={},
                    scale=view_of(self.q.encoder, index),
                    reward_scale=self.nets.reward_scale[index],
                )
            )
        self.weights.add_views(p for view in self.views for p in view.online.parameters())
        self._watch = ViewWatch([x for view in self.views for x in (view.online, view.target)])

    def _switch_between_views_and_batch(self) -> None:
        """A hook or a frozen layer belongs to one seed's view, so the views then do the work."""
        online: nn.Module = self.online
        target: nn.Module = self.target
        if self.q.stand_in:
            self.q.stand_in.clear()
        else:
            online = PerSeed([view.online for view in self.views], self.seeds)
            target = PerSeed([view.target for view in self.views], self.seeds)
            self.generators += [online.generators, target.generators]
            self.q.stand_in.append(online)
        self.nets = self.nets._replace(online=online, target=target)
