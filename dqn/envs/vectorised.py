"""Gymnasium's own vector CartPole, which is used unasked where it is quicker."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from dqn.envs.batch import EnvBatch, Outcome
from dqn.envs.config import EnvConfig
from dqn.envs.make import EnvFactory
from dqn.envs.spaces import Interface
from dqn.envs.vector.adapters import place_cart

# Fewer are quicker one by one.
LEAST_ENVS, LEAST_EPISODES = 8, 10


def vector_spec(config: EnvConfig) -> EnvSpec | None:
    """Only for an unaltered classic-control task, whose two forms are known to agree."""
    spec = gym.registry.get(config.id)
    if spec is None or config.kwargs or config.preprocessing or config.wrappers:
        return None
    is_classic = str(spec.vector_entry_point).startswith("gymnasium.envs.classic_control.")
    return spec if is_classic else None


def is_quicker_together(spec: EnvSpec, rows: int) -> bool:
    """And as exact: another Gymnasium or processor may not give the two forms the same numbers."""
    if rows < LEAST_ENVS:
        return False
    plain: Any = gym.make(spec, disable_env_checker=True)
    vector: Any = gym.make_vec(spec, rows, "vector_entry_point")
    plain.reset(seed=0), vector.reset(seed=0)
    try:
        for row in range(rows):
            place_cart(vector, row, plain.unwrapped.state)
        for _ in range(6):
            plain.step(1), vector.step(np.ones(rows, int))
        return bool((plain.unwrapped.state == vector.state.T).all())
    except (AttributeError, TypeError, ValueError):
        return False


class CartsTogether(EnvBatch):
    """The vector form makes the steps. Plain environments begin each episode, and are saved.

    So results and checkpoints are those of an `EnvBatch`.
    """

    def __init__(
        self,
        spec: EnvSpec,
        make: EnvFactory,
        interface: Interface,
        env_seeds: Sequence[int],
        owners: Sequence[int],
        resumable: bool,
    ) -> None:
        self._vector: Any = gym.make_vec(spec, len(owners), "vector_entry_point")
        self._vector.reset(seed=0)
        self._infos: list[dict[str, Any]] = [{} for _ in owners]
        super().__init__(make, interface, env_seeds, owners, resumable)

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Outcome:
        """Rows that are not `active` step too, and are ignored."""
        observation, reward, terminated, truncated, _ = self._vector.step(actions)
        self.observation[0][...], reward = observation, reward.astype(np.float64)
        ends = terminated | truncated
        if active is not None:
            reward, terminated, ends = reward * active, terminated & active, ends & active
        ended = ends.nonzero()[0].tolist()
        for row in ended:
            self._begin_episode(row)
        return Outcome(
            *(self.observation, reward, terminated, ends ^ terminated),
            *([observation], ended, self._infos),
        )

    def save(self) -> dict[str, Any]:
        for row, each in enumerate(self.envs):
            each.env.set_wrapper_attr("state", self._vector.state[:, row].copy())
            each.env.set_wrapper_attr("_elapsed_steps", self._vector.steps.item(row))
        return super().save()

    def restore(self, saved: dict[str, Any]) -> list[bool]:
        restored = super().restore(saved)
        for row, each in enumerate(self.envs):
            get = each.env.get_wrapper_attr
            place_cart(self._vector, row, get("state"), get("_elapsed_steps"))
        return restored

    def _begin_episode(self, row: int) -> None:
        plain: Any = self.envs[row]
        self.observation[0][row] = plain.reset()[0]
        place_cart(self._vector, row, plain.env.unwrapped.state)


class OneEpisodeEach:
    """`width` environments for each seed. Those that have ended step on, and are ignored."""

    def __init__(self, spec: EnvSpec, seeds: Sequence[int], width: int) -> None:
        self._envs = [gym.make_vec(spec, width, "vector_entry_point") for _ in seeds]
        starts = [env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)]
        self.observation = [np.concatenate(starts)]

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        shares = zip(self._envs, actions.reshape(len(self._envs), -1), strict=True)
        parts = zip(*(env.step(share)[:4] for env, share in shares), strict=True)
        observation, reward, terminated, truncated = map(np.concatenate, parts)
        self.observation = [observation]
        terminated, truncated = terminated & active, truncated & active & ~terminated
        ended = np.flatnonzero(terminated | truncated).tolist()
        infos: list[dict] = [{}] * len(reward)
        return Outcome(self.observation, reward * active, terminated, truncated, [], ended, infos)

    def close(self) -> None:
        for env in self._envs:
            env.close()
