"""Steps a list of environments together, and checks all that they return."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from dqn.common.errors import UserError, require
from dqn.envs.make import EnvFactory
from dqn.envs.old_gym import explain_step
from dqn.envs.restore import (
    RestorableEnv,
    global_random_state,
    set_global_random_state,
    varying_attributes,
)
from dqn.envs.spaces import MASK_KEY, Interface, Observations


class Outcome(NamedTuple):
    """One row for each environment. The arrays are valid until the next step."""

    observation: Observations  # where an episode has just ended, the first of the next one
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # never together with `terminated`
    final_observation: Observations  # the episode's last, in the rows that ended
    ended: list[int]  # the rows that are terminated or truncated
    info: Sequence[Any]


class Envs(Protocol):
    """Environments in this process (`EnvBatch`), in others (`WorkerPool`), or in vector form."""

    observation: Observations

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Outcome: ...
    def save(self) -> dict[str, Any]: ...
    def restore(self, saved: dict[str, Any]) -> list[bool]: ...
    def close(self) -> None: ...


class EnvBatch:
    """Resets an environment in the step that ends its episode, so every step is a transition."""

    def __init__(
        self,
        make: EnvFactory,
        interface: Interface,
        env_seeds: Sequence[int],
        owners: Sequence[int],
        resumable: bool = True,
    ) -> None:
        """`owners` holds the run's seed that each environment serves, for error messages."""
        self.make, self.interface, self.owners = make, interface, owners
        self.envs = [RestorableEnv(make, seed, resumable) for seed in env_seeds]
        require(
            len({id(env.env.unwrapped) for env in self.envs}) == len(self.envs),
            "the function gives the same environment every time: it must make a new one",
        )
        self.observation = interface.empty(len(self.envs))
        self._final = interface.empty(len(self.envs))
        self._leaves = list(enumerate(interface.leaves))
        is_plain = len(self.observation) == 1 and not interface.leaves[0].path
        self._plain = (interface.leaves[0].shape, self.observation[0].dtype) if is_plain else None
        for row in range(len(self.envs)):
            try:
                self._begin_episode(row)
            except Exception as error:
                blame(error, owners[row])
                raise
        check_observations(interface, self.observation, owners)

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Outcome:
        """Take action number `actions[row]` in every environment, or only in the `active` ones."""
        count = len(self.envs)
        rewards: list[Any] = [0.0] * count
        infos: list[Any] = [None] * count
        ended, terminated, truncated = [], np.zeros(count, bool), np.zeros(count, bool)
        env_actions = self.interface.actions.to_env(actions)
        choices = env_actions.tolist() if env_actions.ndim == 1 else env_actions
        envs, array, plain = self.envs, self.observation[0], self._plain
        try:
            for row in range(count) if active is None else np.flatnonzero(active).tolist():
                observation, reward, is_terminal, is_cut, info = envs[row].step(choices[row])
                is_finite = type(reward) is float and reward - reward == 0
                rewards[row], infos[row] = reward if is_finite else _checked_reward(reward), info
                if is_terminal or is_cut:
                    (terminated if is_terminal else truncated)[row] = True
                    infos[row] = dict(info or {})  # The reset may reuse it.
                    self._copy(self._final, row, observation, None if is_terminal else infos[row])
                    self._begin_episode(row)
                    ended.append(row)
                elif (
                    type(observation) is np.ndarray
                    and (observation.shape, observation.dtype) == plain
                    and not info
                ):  # The commonest case has nothing more to check.
                    array[row] = observation
                else:
                    self._copy(self.observation, row, observation, info or {})
        except Exception as error:
            explain_step(error)
            blame(error, self.owners[row])
            raise
        check_observations(self.interface, self.observation, self.owners)
        if ended:
            check_final_observations(self.interface, self._final, ended, self.owners)
        reward = np.array(rewards, np.float64)
        return Outcome(self.observation, reward, terminated, truncated, self._final, ended, infos)

    def save(self) -> dict[str, Any]:
        return {
            "envs": [env.save() for env in self.envs],
            "observation": self.observation,
            "global_random": [global_random_state()] * len(self.envs),
        }

    def restore(self, saved: dict[str, Any]) -> list[bool]:
        """Go on from `save`. False marks an environment that had to begin a new episode."""
        for array, rows in zip(self.observation, saved["observation"], strict=True):
            array[:] = rows
        varying = cache(partial(varying_attributes, self.make))
        pairs = zip(self.envs, saved["envs"], strict=True)
        restored = [env.restore(state, varying) for env, state in pairs]
        set_global_random_state(saved["global_random"][0])
        for row in np.flatnonzero(np.logical_not(restored)).tolist():
            self._begin_episode(row)
        return restored

    def close(self) -> None:
        for env in self.envs:
            env.env.close()

    def _begin_episode(self, row: int) -> None:
        self._copy(self.observation, row, *self.envs[row].reset())

    def _copy(self, to: Observations, row: int, observation: Any, info: dict | None) -> None:
        """Copy at once, as the environment may reuse its array. A terminal state needs no mask."""
        for position, leaf in self._leaves:
            to[position][row] = leaf.read(observation, leaf.shape)
        if self.interface.mask_source:
            # A stale mask would change the target's rounding, and a resumed run lacks it.
            env = self.envs[row].env
            to[-1][row] = info is None or self.interface.mask_of(env, observation, info)
        elif info and MASK_KEY in info:
            raise UserError(f"step gives info[{MASK_KEY!r}] and reset does not: give it in both")


def check_observations(
    interface: Interface, observations: Observations, owners: Sequence[int]
) -> None:
    """`owners` holds the seed of each row. Without the masks, only the leaves are checked."""
    for position, leaf in enumerate(interface.leaves):
        if fault := leaf.first_fault(observations[position]):
            raise UserError(f"seed {owners[fault[0]]}: {fault[1]}")
    if len(observations) > len(interface.leaves):
        legal = observations[-1].any(axis=1)
        if not legal.all():
            raise UserError(f"seed {owners[int(legal.argmin())]}: the mask allows no action")


def check_final_observations(
    interface: Interface, final: Observations, ended: list[int], owners: Sequence[int]
) -> None:
    leaves = [array.take(ended, 0) for array in final[: len(interface.leaves)]]
    check_observations(interface, leaves, [owners[row] for row in ended])


def blame(error: Exception, seed: int) -> None:
    if isinstance(error, UserError):
        error.args = (f"seed {seed}: {error}",)
    else:
        error.add_note(f"In an environment of seed {seed}.")


def _checked_reward(reward: Any) -> float:
    try:
        number = reward.item() if isinstance(reward, np.ndarray) else reward
        if math.isfinite(number):
            return number
    except (TypeError, ValueError):
        pass
    raise UserError(f"the reward is {reward}, not a finite number")
