"""A trained policy, and the file that holds it."""

import copy
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn import storage
from dqn.batch import WithState
from dqn.common import names
from dqn.common.errors import UserError, require
from dqn.config import NetworkConfig
from dqn.envs.spaces import MASK_KEY, Interface, Observations, nest
from dqn.networks.memory import Memory
from dqn.networks.q_function import QFunction
from dqn.run import build, wrapper_statistics
from dqn.tensors.per_seed import view_of

POLICY_FILE, BEST_POLICY_FILE = "policy.pt", "policy.best.pt"

Part = Callable[..., nn.Module] | str


class Policy:
    """Takes observations as the environment gives them: one, or a batch."""

    def __init__(self, q: QFunction) -> None:
        self.q, self.interface = q, q.interface
        self.state_size = q.network.state_size  # 0 unless it is recurrent

    def act(self, obs: Any, mask: Any = None) -> Any:
        """The greedy action, ready for `env.step`; an array of them for a batch."""
        require(
            not self.state_size,
            "this policy has a memory, which act would lose at each step: "
            "use action, state = policy.step(obs, state), with state=None at an episode's start",
        )
        return self._step(obs, None, mask)[0]

    def step(self, obs: Any, state: Any = None, mask: Any = None) -> tuple[Any, np.ndarray]:
        """The greedy action, and the state to pass with the next observation.

        None begins an episode, and so does a row of zeros in a batch's state.
        """
        return self._step(obs, state, mask)

    def q_values(self, obs: Any, mask: Any = None, state: Any = None) -> np.ndarray:
        """[actions] or [batch, actions], in the environment's reward units; -inf where masked."""
        return self._q_values(obs, state, mask)[0]

    def freeze_statistics[E](self, env: E) -> E:
        """Give a NormalizeObservation or NormalizeReward in `env` those that the policy knows."""
        return wrapper_statistics.freeze(env, self.q.wrapper_statistics[0])

    def _step(self, obs: Any, state: Any, mask: Any) -> tuple[Any, np.ndarray]:
        if mask is None and self.interface.mask_source in ("info", "method"):
            warnings.warn(
                "this policy learned with action masks and knows nothing of the masked actions: "
                "pass mask=",
                stacklevel=3,
            )
        q, memory = self._q_values(obs, state, mask)
        memory.advance(numbers := np.atleast_1d(q.argmax(axis=-1)))
        actions = self.interface.actions.to_env(numbers)
        if q.ndim == 2:
            return actions, memory.state
        return actions.item() if actions.ndim == 1 else actions[0], memory.state[0]

    def _q_values(self, obs: Any, state: Any, mask: Any) -> tuple[np.ndarray, Memory]:
        arrays, is_batch = self._read(obs)
        rows = len(arrays[0])
        if self.interface.mask_source:
            arrays.append(np.ones((rows, self.interface.actions.count), bool))
        memory = Memory(self.q, rows)
        if state is not None:
            memory.state[:] = self._read_state(state, rows, is_batch)
        q = self.q.in_env_units(memory.q_values(arrays))[0]
        if mask is None and self.interface.mask_source == "observation":
            mask = [each[MASK_KEY] for each in obs] if isinstance(obs, list) else obs.get(MASK_KEY)
        if mask is not None:
            q = np.where(self._read_mask(mask, rows, is_batch), q, -np.inf)
        return (q if is_batch else q[0]), memory

    def _read_state(self, state: Any, rows: int, is_batch: bool) -> np.ndarray:
        state, shape = np.asarray(state), (rows,) * is_batch + (self.state_size,)
        require(
            state.shape == shape and state.dtype.kind in "iuf",
            f"the state must be None or what step last returned, numbers of shape {shape}, "
            f"and not {state.dtype} of shape {state.shape}",
        )
        require(np.isfinite(state).all(), "the state holds a NaN or an infinity")
        return state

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


class PolicyModule(nn.Module):
    """A policy in plain tensor operations, with no checks and no seed axis, for an exporter."""

    env_actions: Tensor
    reward_scale: Tensor

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        q, actions = copy.deepcopy(policy.q), policy.interface.actions
        self.encoder, self.network = view_of(q.encoder, 0), view_of(q.network, 0)
        self.has_mask = q.interface.mask_source is not None
        self.register_buffer("reward_scale", q.reward_scale[0])
        self.register_buffer("env_actions", torch.tensor(actions.to_env(np.arange(actions.count))))
        self.requires_grad_(False).eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """From a batch of each leaf, then the mask and the state, if there are any.

        Gives the Q-values, the greedy actions and, after a state, the next.
        """
        paths = self.encoder.paths
        # The encoder would view flags as bytes, which ONNX cannot express.
        leaves = [x.byte() if x.dtype == torch.bool else x for x in inputs]
        observation = self.encoder(nest(paths, leaves))
        if self.network.state_size:
            observation = WithState(observation, inputs[-1])
        estimate = self.network(observation)
        q = estimate.q * self.reward_scale
        if self.has_mask:
            q = torch.where(inputs[len(paths)], q, -torch.inf)
        action = q.argmax(-1)
        if not self.network.state_size:
            return q, self.env_actions[action]
        one_hot = (action[:, None] == torch.arange(q.shape[-1])).float()
        return q, self.env_actions[action], torch.cat([estimate.core_state, one_hot], -1)


def save_policy(path: Path, q: QFunction, index: int, description: dict[str, Any]) -> None:
    own = {"weights": q.seed_state(index), "wrapper_statistics": q.wrapper_statistics[index]}
    storage.save(path, "policy", {**description, **own})


def load(path: str | os.PathLike, torso: Part | None = None, head: Part | None = None) -> Policy:
    """Open a policy file, a seed's folder, or the folder of a run with one seed.

    No code that the file names is run, so pass a torso or a head of your own, or its `module:name`.
    """
    file = _policy_file(Path(path).expanduser())
    content = storage.load(file, "policy")
    try:
        network = NetworkConfig(**content["network"])
        network.torso = _trusted(file, "torso", network.torso, torso)
        network.head = _trusted(file, "head", network.head, head)
        interface = Interface.from_dict(content["interface"])
        q = build.q_function(
            interface, network, content["standardize"], content["noisy"], seeds=[0]
        )
        q.load_state_dict(content["weights"])
        q.wrapper_statistics = [content.get("wrapper_statistics", {})]
    except (KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{file} does not fit the network that it describes: {cause}") from error
    return Policy(q)


def _trusted(file: Path, part: str, stored: str, given: Part | None) -> str:
    is_ours = not names.is_outside(stored)
    if given is None:
        require(
            is_ours,
            f"{file} has a {part} of its own, {stored}: "
            f"pass it, as dqn.load(path, {part}=TheClass) or {part}=module:name to a command",
        )
        return stored
    require(not is_ours or given == stored, f"{file} has no {part} of its own: leave out {part}=")
    return given if isinstance(given, str) else names.name_of(given)


def policy_files(path: str | os.PathLike) -> list[Path]:
    """Every policy of a run's folder; or the one of a seed's folder, or the file itself."""
    path = Path(path).expanduser()
    require(path.exists(), f"there is no run at {path}")
    files = [*path.glob(POLICY_FILE), *path.glob(f"seed-*/{POLICY_FILE}")]
    require(
        files or path.is_file(),
        f"{path} holds no {POLICY_FILE}: name one finished run of dqn.train, or one of its seeds",
    )
    return sorted(files, key=lambda file: (len(file.parent.name), file)) or [path]


def beside(policy_file: Path, name: str, out: str | os.PathLike | None = None) -> Path:
    """Where a file made from a policy goes: in its folder, or in the same seed's under `out`."""
    if out is None:
        return policy_file.with_name(name)
    seed = policy_file.absolute().parent.name
    return Path(out, seed if seed.startswith("seed-") else "", name).expanduser()


def _policy_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    seeds = sorted(folder.name for folder in path.glob("seed-*"))
    require(len(seeds) <= 1, f"{path} has several seeds: load one of {', '.join(seeds)}")
    return path.joinpath(*seeds, POLICY_FILE)
