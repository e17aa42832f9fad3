"""A trained policy, and the file that holds it."""

import os
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from dqn import storage
from dqn.common import names
from dqn.common.errors import UserError, require
from dqn.config import NetworkConfig
from dqn.envs.spaces import MASK_KEY, Interface, Observations
from dqn.networks.q_function import QFunction
from dqn.networks.torsos import TORSOS

POLICY_FILE = "policy.pt"


class Policy:
    """Takes observations as the environment gives them: one, or a batch."""

    def __init__(self, q: QFunction) -> None:
        self.q, self.interface = q, q.interface

    def act(self, obs: Any, mask: Any = None) -> Any:
        """The greedy action, ready for `env.step`; an array of them for a batch."""
        if mask is None and self.interface.mask_source in ("info", "method"):
            warnings.warn(
                "this policy learned with action masks and knows nothing of the masked actions: "
                "pass mask=",
                stacklevel=2,
            )
        q = self.q_values(obs, mask)
        actions = self.interface.actions.to_env(np.atleast_1d(q.argmax(axis=-1)))
        if q.ndim == 2:
            return actions
        return actions.item() if actions.ndim == 1 else actions[0]

    def q_values(self, obs: Any, mask: Any = None) -> np.ndarray:
        """[actions] or [batch, actions], in the environment's reward units; -inf where masked."""
        arrays, is_batch = self._read(obs)
        rows = len(arrays[0])
        if self.interface.mask_source:
            arrays.append(np.ones((rows, self.interface.actions.count), bool))
        q = self.q.in_env_units(self.q.on_host(arrays))[0]
        if mask is None and self.interface.mask_source == "observation":
            mask = [each[MASK_KEY] for each in obs] if isinstance(obs, list) else obs.get(MASK_KEY)
        if mask is not None:
            q = np.where(self._read_mask(mask, rows, is_batch), q, -np.inf)
        return q if is_batch else q[0]

    def _read(self, obs: Any) -> tuple[Observations, bool]:
        leaves = self.interface.leaves
        if isinstance(obs, list) and obs and leaves[0].path and isinstance(obs[0], dict | tuple):
            values = [np.array([leaf.pick(each) for each in obs]) for leaf in leaves]
        else:
            values = [np.asarray(leaf.pick(obs)) for leaf in leaves]
        is_batch = values[0].ndim > len(leaves[0].shape)
        batch_shape = values[0].shape[:1] if is_batch else ()
        arrays = []
        for leaf, value in zip(leaves, values, strict=True):
            if value.shape != batch_shape + leaf.shape:
                raise UserError(
                    f"{leaf.name} has shape {value.shape}; "
                    f"the policy takes {leaf.shape}, or a batch of those"
                )
            if value.dtype != leaf.dtype:
                leaf.check_conversion(value)
            arrays.append(np.array(value if is_batch else value[None], leaf.dtype, order="C"))
            if fault := leaf.first_fault(arrays[-1]):
                raise UserError(fault[1])
        return arrays, is_batch

    def _read_mask(self, mask: Any, rows: int, is_batch: bool) -> np.ndarray:
        read = self.interface.actions.read_mask
        one_each = is_batch and np.ndim(mask[0]) > 0
        if one_each and isinstance(mask, tuple):  # a vector environment's batch of a Tuple of parts
            mask = np.concatenate(mask, axis=1)
        flags = np.array([read(each) for each in mask] if one_each else [read(mask)])
        require(len(flags) in (1, rows), f"there are {len(flags)} masks for {rows} observations")
        require(flags.any(axis=1).all(), "the mask allows no action")
        return flags


def save_policy(folder: Path, q: QFunction, index: int) -> None:
    content = {
        "interface": asdict(q.interface),
        "network": asdict(q.config),
        "standardize": q.standardize,
        "noisy": q.noisy,
        "weights": q.seed_state(index),
    }
    storage.save(folder / POLICY_FILE, "policy", content)


def load(path: str | os.PathLike, torso: Callable[..., nn.Module] | None = None) -> Policy:
    """Open a policy file, a seed's folder, or the folder of a run with one seed.

    No code that the file names is run, so pass a torso of your own as `torso`.
    """
    file = _policy_file(Path(path).expanduser())
    content = storage.load(file, "policy")
    try:
        network = NetworkConfig(**content["network"])
        if torso is not None:
            network.torso = names.name_of(torso)
        else:
            require(
                network.torso in ("auto", "none", *TORSOS),
                f"{file} has a torso of its own, {network.torso}: "
                "pass its class, as dqn.load(path, torso=TheClass)",
            )
        interface = Interface.from_dict(content["interface"])
        q = QFunction(interface, network, content["standardize"], content["noisy"], seeds=[0])
        q.load_state_dict(content["weights"])
    except (KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{file} does not fit the network that it describes: {cause}") from error
    return Policy(q)


def _policy_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    seeds = sorted(folder.name for folder in path.glob("seed-*"))
    require(len(seeds) <= 1, f"{path} has several seeds: load one of {', '.join(seeds)}")
    return path.joinpath(*seeds, POLICY_FILE)
