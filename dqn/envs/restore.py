"""Brings an environment back to the middle of an episode, in another process.

The episode is replayed from the random state before its reset, which rebuilds what no copy can
hold, such as a physics engine. Then the attributes get their saved values, which brings back what
outlasts an episode. An attribute that neither has brought back is refused by name.
"""

import pickle
import random
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from dqn.common.errors import UserError
from dqn.envs import migrations, plain_data
from dqn.envs.attributes import Attributes, Look
from dqn.envs.make import EnvFactory

MAX_REPLAYED_STEPS = 200_000  # An episode that never ends must not grow without end.
MAX_UNCHANGED_BYTES = 1_000_000  # Each environment would otherwise save its own copy of a data set.
PROBES = 8  # new environments to compare, to tell a random attribute from an edited one


class RestorableEnv:
    def __init__(self, make: EnvFactory, seed: int, resumable: bool = True) -> None:
        self.env, self._make, self._seed = make(), make, seed
        self.env.action_space.seed(seed)  # `reset` does not, and a wrapper may sample from it
        if resumable:
            self._attributes = Attributes(self.env)
        self._has_own_random_state = self.env.has_wrapper_attr("get_random_state")
        self._begun = False
        self._before_reset: Any = None  # None in the first episode, which the seed decides
        self._actions: list[Any] = []
        self._outcome: Any = None  # the latest observation and reward

    def reset(self) -> tuple[Any, dict[str, Any]]:
        if self._begun:
            self._before_reset = self._get_random_state()
        observation, info = self.env.reset(seed=None if self._begun else self._seed)
        self._begun, self._actions, self._outcome = True, [], (observation,)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if len(self._actions) <= MAX_REPLAYED_STEPS:
            self._actions.append(action)
        result = self.env.step(action)
        self._outcome = result[:2]
        return result

    def has_hidden_state(self) -> bool:
        """Whether only a replay can bring it back."""
        return self._attributes.has_simulator or bool(self._attributes.unseen)

    def save(self, replay_only_if_needed: bool = False) -> dict[str, Any]:
        attributes = self._attributes
        looks, made_with = attributes.resumed(attributes.look()), attributes.made_with
        values = {
            name: look.value
            for name, look in looks.items()
            if look.can_be_copied
            and (look.size <= MAX_UNCHANGED_BYTES or look.checksum != made_with.get(name))
        }
        checksums = {name: look.checksum for name, look in looks.items()}
        left_out = checksums.keys() - values.keys()
        is_whole = all(checksums[name] == made_with.get(name) for name in left_out)
        episode = None
        if not (replay_only_if_needed and is_whole) or self.has_hidden_state():
            episode = attributes.copy((self._before_reset, self._actions, self._outcome))
        return {
            "episode": episode,
            "values": attributes.copy(values),
            "record": pickle.dumps(
                (made_with, checksums, attributes.has_simulator, sorted(attributes.unseen))
            ),
        }

    def restore(self, saved: dict[str, Any], varying: Callable[[], set[str]]) -> bool:
        """Call after the first reset. Returns whether the saved episode goes on.

        `varying` gives the attributes that differ from one new environment to the next.
        """
        episode = self._read(saved["episode"])
        replayed = episode is not None and self._replay(*episode)
        if "values" in saved:
            goes_on = self._restore_attributes(saved, replayed, varying)
        else:
            goes_on = migrations.environment(saved, self._make, self.env) or replayed
        if goes_on and not replayed:
            self._before_reset, self._actions, self._outcome = episode or (None, [], None)
        return goes_on

    def _restore_attributes(
        self, saved: dict[str, Any], replayed: bool, varying: Callable[[], set[str]]
    ) -> bool:
        attributes, values = self._attributes, self._read(saved["values"])
        if values is None:
            raise UserError(
                "the environment is no longer built of the parts that the checkpoint holds: "
                "start a new run"
            )
        made_with, checksums, has_simulator, unseen = plain_data.read(saved["record"])
        values, checksums = attributes.resumed(values), attributes.resumed(checksums)
        now, new = attributes.look(), attributes.made_with
        needs_replay = bool(has_simulator or unseen)

        # What the run never changed, and a new environment has otherwise, is an edit of the user's
        # and takes effect. But a layout that __init__ draws at random is the run's own.
        constant = {name for name, checksum in checksums.items() if made_with.get(name) == checksum}
        other = {name for name in constant if new.get(name) != checksums[name]}
        edited = other and other - varying()
        for name in other:
            is_handle = needs_replay or isinstance(values.get(name), str | Path)
            if name in edited or is_handle or name not in values:
                values.pop(name, None)
            else:
                new[name] = made_with[name]

        wanted = {
            name: new.get(name) if name in constant else checksums[name] for name in checksums
        }
        gone = made_with.keys() - new.keys()  # with an edit of the user's
        left_out = checksums.keys() - values.keys() - gone
        missed = {name for name in left_out if not _is(now.get(name), wanted[name])}
        if replayed and left_out - constant:  # The rebuilt objects may refer to what is there.
            values = {k: value for k, value in values.items() if not _is(now.get(k), wanted[k])}
        if missed:
            self._require_reset_renews(missed, now)
        added = attributes.resumed(attributes.look()).keys() - checksums.keys() - new.keys()
        attributes.assign(values, remove=added)
        if unseen := attributes.resumed(dict.fromkeys(unseen)):
            warnings.warn(
                f"no checkpoint can see inside {', '.join(unseen)}: what that held from "
                "earlier episodes is lost. If that is nothing, list it in the class's not_resumed",
                stacklevel=1,
            )
        return not missed and (replayed or not (needs_replay or edited))

    def _require_reset_renews(self, missed: set[str], before: dict[str, Look]) -> None:
        """An attribute that `reset` replaces belongs to one episode, so only that one is lost."""
        self.reset()
        after = self._attributes.look()
        for name in sorted(missed):
            if name not in before or name not in after or after[name].value is before[name].value:
                raise UserError(
                    f"{name.removesuffix('()')} changed during the run, and no checkpoint can hold "
                    "it: keep that state in plain attributes, or list the attribute in the class's "
                    "not_resumed to go on without it"
                )

    def _read(self, data: bytes | None) -> Any:
        try:
            return None if data is None else self._attributes.read(data)
        except (pickle.UnpicklingError, KeyError):
            return None

    def _replay(self, before_reset: Any, actions: list[Any], outcome: Any) -> bool:
        if len(actions) > MAX_REPLAYED_STEPS:
            return False
        if before_reset is not None:
            self._set_random_state(before_reset)
            self.reset()
        for action in actions:
            try:
                _, _, terminated, truncated, _ = self.step(action)
            except Exception:  # Once the replay has strayed, a saved action may be illegal.
                return False
            if terminated or truncated:
                return False
        return data_equivalence(self._outcome, outcome, exact=True)

    def _get_random_state(self) -> Any:
        has_own = self._has_own_random_state
        own = self.env.get_wrapper_attr("get_random_state")() if has_own else None
        return self.env.np_random.bit_generator.state, own

    def _set_random_state(self, state: Any) -> None:
        self.env.np_random.bit_generator.state, own = state
        if self._has_own_random_state:
            self.env.get_wrapper_attr("set_random_state")(own)


def _is(look: Look | None, checksum: int | None) -> bool:
    return look is not None and look.checksum == checksum


def varying_attributes(make: EnvFactory) -> set[str]:
    """Those that differ from one new environment to the next, as a uuid or a random maze does."""
    found: set[tuple[str, int]] = set()
    for _ in range(PROBES):
        with make() as env:
            found |= Attributes(env).made_with.items()
    return {name for name, count in Counter(name for name, _ in found).items() if count > 1}


def seed_global_random(seed: int) -> None:
    """For environments that draw from `random` or `np.random` rather than from `np_random`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def global_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def set_global_random_state(state: bytes) -> None:
    python_state, numpy_state = plain_data.read(state)
    random.setstate(python_state)
    np.random.set_state(numpy_state)
