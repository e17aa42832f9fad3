"""`init_from`: a new run that starts from the weights and the scales of earlier policies."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from dqn import storage
from dqn.common import names
from dqn.common.errors import UserError, require
from dqn.config import NetworkConfig
from dqn.envs.spaces import Interface
from dqn.networks.q_function import QFunction
from dqn.run.policy import policy_files

# These change what the same weights compute, though every shape agrees.
_MEANING = ("activation", "layer_norm", "dueling", "head", "background", "structured", "core")


def network_of(source: str, network: NetworkConfig, given: Collection[str]) -> NetworkConfig:
    """The source's network, apart from the keys that were `given`. No code of its own is named."""
    if "network" in given:
        return network
    stored = read_policies(source, [0])[0]["network"]
    for part in ("torso", "head"):
        if names.is_outside(stored[part]):
            require(
                names.is_outside(getattr(network, part)),
                f"init_from={source} has a {part} of its own: give network.{part}={stored[part]}",
            )
            del stored[part]
    return replace(network, **{k: x for k, x in stored.items() if f"network.{k}" not in given})


def read_policies(source: str, seeds: Sequence[int]) -> list[dict[str, Any]]:
    """One for each seed: the one with its number, or failing that each of the source's in turn."""
    try:
        files = policy_files(source)
        by_folder = {file.parent.name: file for file in files}
        chosen: list[Path] = [
            by_folder.get(f"seed-{seed}", files[at % len(files)]) for at, seed in enumerate(seeds)
        ]
        return [storage.load(file, "policy") for file in chosen]
    except UserError as error:
        raise UserError(f"init_from: {error}") from None


def interface_of(source: str, policy: dict[str, Any], found: Interface) -> Interface:
    """The environment's interface, read in the way that the source read its own."""
    stored = Interface.from_dict(policy["interface"])
    mismatch = replace(stored, mask_source=found.mask_source).mismatch(found)
    require(not mismatch, f"init_from={source} does not fit this environment: {mismatch}")
    dtypes = {tuple(leaf.path): leaf.dtype for leaf in found.leaves}
    leaves = [replace(leaf, dtype=dtypes[tuple(leaf.path)]) for leaf in stored.leaves]
    return replace(found, leaves=leaves, left_out=stored.left_out)


def load_weights(
    source: str, policies: Sequence[dict[str, Any]], q: QFunction, network: NetworkConfig
) -> None:
    for index, policy in enumerate(policies):
        stored, ours = asdict(NetworkConfig(**policy["network"])), asdict(network)
        weights, tensors = policy["weights"], q.seed_tensors(index)
        for key in ("hidden", *_MEANING):
            require(
                stored[key] == ours[key] or (key == "head" and names.is_outside(ours[key])),
                f"init_from={source} has network.{key}={stored[key]}, and this run {ours[key]}",
            )
        for name in sorted(weights.keys() | tensors.keys()):
            theirs, own = (
                tuple(x[name].shape) if name in x else "none" for x in (weights, tensors)
            )
            require(
                theirs == own,
                f"init_from={source} does not fit this network: its {name} has the shape "
                f"{theirs}, and this run's {own}",
            )
        with torch.no_grad():
            for name, tensor in tensors.items():
                tensor.copy_(weights[name])
