"""Calls a loss term or a transform: for one seed at a time, unless it has `seed_axis = True`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.batch import WRAPPED, Batch
from dqn.common import parts
from dqn.common.errors import UserError
from dqn.networks.networks import Networks
from dqn.tensors.per_seed import OwnGenerators, of_seed, stacked
from dqn.tensors.rng import Rng
from dqn.tensors.snapshots import restore, snapshot

_WRAPPED = "observations wrapped with what a recurrent network or an ensemble needs besides"


class UpdatePart:
    """`target` is a function, an object, or a class that makes one. A module's weights learn."""

    def __init__(self, key: str, target: Any, networks: Networks) -> None:
        self.key, self.networks = key, networks
        kind = getattr(target, "func", target) if parts.is_class(target) else type(target)
        self.seed_axis = getattr(kind, "seed_axis", False) or getattr(target, "seed_axis", False)
        self.copies: list[Any]
        if issubclass(kind, nn.Module):
            name = key.replace(".", "_")
            made = networks.add_extra(name, lambda index: parts.instance(key, target, index))
            self.copies, self.seed_axis = list(made.copies), False
        else:
            count = 1 if self.seed_axis else len(networks.seeds)
            self.copies = [parts.instance(key, target, index) for index in range(count)]
        parts.require_call(key, self.copies[0], "nets", "batch")
        if not self.seed_axis:
            networks.of_seed(0)  # so that the views are there before the first update
            occasion = len(networks.generators)
            self.generators = OwnGenerators(
                Rng(networks.seeds, "parts", occasion).new_seeds(), also_pythons=True
            )
            networks.generators.append(self.generators)

    def __call__(self, batch: Batch) -> Any:
        try:
            return self._result(batch._replace(rng=batch.rng.for_part()))
        except (TypeError, AttributeError) as error:
            if isinstance(batch.observation, WRAPPED):
                error.add_note(f"{self.key} gets {_WRAPPED}: batch.unwrapped() has the plain ones.")
            raise

    def _result(self, own: Batch) -> Any:
        if self.seed_axis:
            return self.checked(self.copies[0](self.networks.nets, own), own)
        results = []
        for index, part in enumerate(self.copies):
            share = of_seed(own, index)
            result = self.generators.call(index, part, self.networks.views[index], share)
            results.append(self.checked(result, share))
        return stacked(results)

    def checked(self, result: Any, batch: Batch) -> Any:
        raise NotImplementedError

    def state_dict(self) -> list[Any]:
        return [snapshot(part) for part in self.copies]

    def load_state_dict(self, states: list[Any]) -> None:
        for part, state in zip(self.copies, states, strict=False):
            restore(part, state)


class LossTerm(UpdatePart):
    def __init__(self, name: str, target: Any, networks: Networks, weight: float = 1.0) -> None:
        super().__init__(f"losses.{name}", target, networks)
        self.weight = weight

    def checked(self, result: Any, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """A loss for each sample, with its weight, and each metric as a tensor."""
        loss, metrics = result if isinstance(result, tuple) else (result, {})
        shape = batch.action.shape
        if not (isinstance(loss, Tensor) and loss.shape in (shape, shape[:-1])):
            found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
            raise UserError(
                f"{self.key} must return one loss, or one for each of the {shape[-1]} samples, "
                f"and not {found}"
            )
        if loss.shape != shape:
            loss = loss[..., None].expand(shape)
        if not (
            isinstance(metrics, dict)
            and all(isinstance(x, (Tensor, int, float, np.floating)) for x in metrics.values())
        ):
            raise UserError(f"{self.key} must return its metrics as a dict of tensors or numbers")
        if "priority" in metrics:
            if getattr(metrics["priority"], "shape", None) != shape:
                raise UserError(
                    f"{self.key} must give a priority for each of the {shape[-1]} samples"
                )
            metrics = {**metrics, "priority": metrics["priority"].abs()}
        metrics = {
            name: x.float()
            if isinstance(x, Tensor)
            else torch.full(shape[:-1], float(x), device=loss.device)
            for name, x in metrics.items()
        }
        return (loss if self.weight == 1 else self.weight * loss), metrics


class Transform(UpdatePart):
    def __init__(self, name: str, target: Any, networks: Networks) -> None:
        super().__init__(f"transforms.{name}", target, networks)

    def __call__(self, batch: Batch) -> Batch:
        changed = super().__call__(batch)
        return changed._replace(rng=batch.rng, updates=batch.updates, progress=batch.progress)

    def checked(self, result: Any, batch: Batch) -> Batch:
        if not isinstance(result, Batch):
            raise UserError(f"{self.key} must return the batch, as batch._replace(reward=...) does")
        pairs = (
            (batch.observation, result.observation),
            (batch.next_observation, result.next_observation),
        )
        if any(isinstance(old, WRAPPED) and type(new) is not type(old) for old, new in pairs):
            raise UserError(
                f"{self.key} gets {_WRAPPED}, and without that the network would have no memory: "
                "change them with dqn.batch.with_observations(wrapped, function)"
            )
        return result._replace(rng=None, updates=None, progress=None)
