"""Steps the vector environments of all seeds, as `EnvBatch` steps plain ones."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.batch import Outcome, blame, check_final_observations, check_observations
from dqn.envs.restore import (
    RestorableEnv,
    global_random_state,
    set_global_random_state,
    varying_attributes,
)
from dqn.envs.spaces import Interface, Observations
from dqn.envs.vector.form import VectorForm
from dqn.envs.vector.group import ACTION, Details, Group
from dqn.envs.vector.rows import info_of


class VectorBatch:
    def __init__(
        self,
        form: VectorForm,
        interface: Interface,
        env_seeds: Sequence[int],
        owners: Sequence[int],
        resumable: bool = True,
        cap: int | None = None,
    ) -> None:
        """`owners` holds the run's seed that each row serves. Episodes are cut at `cap` steps."""
        self.interface, self.owners = interface, owners
        # Rows may share a generator or statistics, so each seed has a vector environment to itself.
        size = len(owners) if form.serves_all_seeds else form.fixed_size or owners.count(owners[0])
        self._rows = [slice(first, first + size) for first in range(0, len(owners), size)]
        self._makers = [partial(Group, form, interface, env_seeds[x], cap) for x in self._rows]
        self.groups: list[RestorableEnv] = []
        try:
            for make, rows in zip(self._makers, self._rows, strict=True):
                self.groups.append(RestorableEnv(make, env_seeds[rows.start], resumable))
                self.groups[-1].reset()
            self._gather()
            check_observations(interface, self.observation, owners)
        except BaseException:
            self.close()
            raise

    @property
    def name(self) -> str:
        group: Any = self.groups[0].env
        return type(group.vector.unwrapped).__name__

    @property
    def resumes_by_replay(self) -> bool:
        return self.groups[0].has_hidden_state()

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Outcome:
        """Rows that are not `active` step too, and are ignored."""
        numbers, results = actions.astype(ACTION), []
        try:
            for group, rows in zip(self.groups, self._rows, strict=True):
                results.append(group.step(numbers[rows].tobytes()))
        except Exception as error:
            blame(error, self.owners[rows.start])
            raise
        self._gather()
        details: list[Any] = [result[4] for result in results]
        reward = _joined([result[1] for result in results])
        terminated = _joined([each.terminated for each in details])
        truncated = _joined([each.truncated for each in details])
        if active is not None:
            reward = np.where(active, reward, 0)
            terminated, truncated = terminated & active, truncated & active
        if np.count_nonzero(is_finite := np.isfinite(reward)) < len(reward):
            seed, value = self.owners[int(is_finite.argmin())], reward[is_finite.argmin()]
            raise UserError(f"seed {seed}: the reward is {value}, not a finite number")
        check_observations(self.interface, self.observation, self.owners)

        ended, final = (terminated | truncated).nonzero()[0].tolist(), self.observation
        if ended:
            final = _all_rows([each.final_observation for each in details])
            check_final_observations(self.interface, final, ended, self.owners)
        info = _Infos(details)
        return Outcome(self.observation, reward, terminated, truncated, final, ended, info)

    def save(self) -> dict[str, Any]:
        return {
            "envs": [group.save(replay_only_if_needed=True) for group in self.groups],
            "observation": self.observation,
            "global_random": [global_random_state()],
        }

    def restore(self, saved: dict[str, Any]) -> list[bool]:
        """Go on from `save`. False marks a row that had to begin a new episode."""
        restored = [
            group.restore(state, cache(partial(varying_attributes, make)))
            for group, state, make in zip(self.groups, saved["envs"], self._makers, strict=True)
        ]
        set_global_random_state(saved["global_random"][0])
        for group, goes_on in zip(self.groups, restored, strict=True):
            if not goes_on:
                group.reset()
        self._gather()
        return np.repeat(restored, len(self.owners) // len(self.groups)).tolist()

    def close(self) -> None:
        for group in self.groups:
            group.env.close()

    def _gather(self) -> None:
        envs: list[Any] = [group.env for group in self.groups]
        self.observation = _all_rows([env.observation for env in envs])


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _all_rows(parts: Sequence[Observations]) -> Observations:
    return [_joined(arrays) for arrays in zip(*parts, strict=True)]


class _Infos(Sequence):
    """Each row's info. To split them costs as much as a step, so it waits until one is read."""

    def __init__(self, details: Sequence[Details]) -> None:
        self._details, self._size = details, len(details[0].terminated)

    def __len__(self) -> int:
        return len(self._details) * self._size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        details, row = self._details[index // self._size], index % self._size
        return details.final_info[row] if row in details.final_info else info_of(details.info, row)
