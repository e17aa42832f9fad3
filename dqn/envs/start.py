"""Chooses how a run's environments are stepped, and starts them."""

import warnings
from collections.abc import Sequence
from functools import partial

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from dqn.common.errors import require
from dqn.envs.batch import EnvBatch, Envs
from dqn.envs.make import EnvFactory
from dqn.envs.restore import MAX_REPLAYED_STEPS
from dqn.envs.spaces import Interface
from dqn.envs.vector.batch import VectorBatch
from dqn.envs.vector.form import VectorForm
from dqn.envs.vectorised import CartsTogether, is_quicker_together
from dqn.envs.workers import WorkerPool


def start_envs(
    make: EnvFactory,
    interface: Interface,
    env_seeds: Sequence[int],
    owners: Sequence[int],
    num_workers: int,
    *,
    resumable: bool = True,
    cap: int | None = None,
    vector: VectorForm | None = None,
    vector_spec: EnvSpec | None = None,
) -> Envs:
    """Episodes are cut at `cap` steps. `vector` takes the place of `make`.

    `vector_spec` is an unaltered task's, whose own vector form may be used where it is quicker.
    """
    if vector:
        return VectorBatch(vector, interface, env_seeds, owners, resumable, cap)
    if cap:
        make = partial(_with_cap, make, cap)
    if num_workers:
        return WorkerPool(make, interface, env_seeds, owners, num_workers, resumable)
    if vector_spec and not cap and is_quicker_together(vector_spec, len(owners)):
        return CartsTogether(vector_spec, make, interface, env_seeds, owners, resumable)
    return EnvBatch(make, interface, env_seeds, owners, resumable)


def form_to_train_on(vector: VectorForm | None) -> VectorForm | None:
    """None where each environment must be stepped by itself."""
    if vector is None or vector.can_train_as_one:
        return vector
    warnings.warn(
        f"{vector.obstacle} cannot reset some rows alone, so each environment is stepped by "
        "itself, which is slow: support options['reset_mask'] in reset, or SAME_STEP autoreset",
        stacklevel=1,
    )
    return None


def require_no_workers(vector: VectorForm | None, num_workers: int) -> None:
    require(
        not (vector and num_workers),
        "num_workers is for plain environments: a vector environment shares out its own work",
    )


def describe(envs: Envs | None, steps: int) -> str | None:
    """Words for vector environments that will each make `steps`. It warns of inexact resuming."""
    if not isinstance(envs, VectorBatch):
        return None
    if not envs.resumes_by_replay:
        return envs.name
    if steps > MAX_REPLAYED_STEPS:
        warnings.warn(
            f"no checkpoint can hold the state of {envs.name}: after {MAX_REPLAYED_STEPS:,} steps "
            "of each environment, a resumed run starts new episodes, and so is not exact",
            stacklevel=1,
        )
    return f"{envs.name}; to resume, it replays every step so far"


def _with_cap(make: EnvFactory, cap: int) -> gym.Env:
    return gym.wrappers.TimeLimit(make(), cap)
