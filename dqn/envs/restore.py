"""Brings an environment back to the middle of an episode, in another process.

Every environment can try to replay its episode from the random state before the reset. That
rebuilds what no copy can hold, such as a physics engine, but misses whatever outlasts an episode.
So an environment of plain Python objects is copied as well.
"""

import inspect
import io
import pickle
import random
import sys
from enum import Enum
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from dqn.envs.make import EnvFactory

MAX_REPLAYED_STEPS = 200_000  # An episode that never ends must not grow without end.
MAX_COPY_BYTES = 4_000_000  # Each environment would otherwise save its own copy of a data set.

_DATA_TYPES = {
    "builtins": "bool bytearray complex dict float frozenset int list range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "random": "Random",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor __randomstate_ctor",
    "numpy.random._mt19937": "MT19937",
    "numpy.random._pcg64": "PCG64",
    "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
}


class RestorableEnv:
    def __init__(self, make: EnvFactory, seed: int) -> None:
        self.env, self._seed = make(), seed
        self._made_with = _constants(self.env)
        self.env.action_space.seed(seed)  # `reset` does not, and a wrapper may sample from it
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

    def save(self) -> dict[str, Any]:
        episode = (self._before_reset, self._actions, self._outcome)
        return {"episode": _copy(episode), "copy": _copy(self.env), "made_with": self._made_with}

    def restore(self, saved: dict[str, Any]) -> bool:
        """Call after the first reset. Returns whether the saved episode goes on."""
        own_classes = _classes_in(self.env)
        episode = _read(saved["episode"], own_classes)
        replayed = episode is not None and self._replay(*episode)
        # A copy would bring back the old constants of an environment that the user has changed.
        if saved["copy"] is None or saved["made_with"] != self._made_with:
            return replayed
        if replayed and saved["copy"] == _copy(self.env):
            return True
        copy = _read(saved["copy"], own_classes | _classes_in(self.env))
        if copy is None:
            return False
        self.env = copy
        self._before_reset, self._actions, self._outcome = episode or (None, [], None)
        return True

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


def _constants(env: Any) -> str:
    """The numbers and strings that a new environment and its wrappers hold."""
    own = sorted(item for item in vars(env).items() if isinstance(item[1], int | float | str))
    return repr(own) + (_constants(env.env) if isinstance(env, gym.Wrapper) else "")


def seed_global_random(seed: int) -> None:
    """For environments that draw from `random` or `np.random` rather than from `np_random`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def global_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def set_global_random_state(state: bytes) -> None:
    python_state, numpy_state = _Reader(state, set()).load()
    random.setstate(python_state)
    np.random.set_state(numpy_state)


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_COPY_BYTES:
            raise pickle.PicklingError("too large to copy")
        return super().write(data)


class _Copier(pickle.Pickler):
    """Refuses objects that choose what to save: EzPickle, for one, silently drops all state."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: set[tuple[str, str]] = set()

    def reducer_override(self, thing: Any) -> Any:
        is_named = isinstance(thing, type) or inspect.isroutine(thing)
        named = thing if is_named else type(thing)
        if str(named.__module__).partition(".")[0] in (
            "builtins",
            "collections",
            "numpy",
            "random",
        ):
            return NotImplemented
        self.classes.add((named.__module__, named.__qualname__))
        hooks = ("__getstate__", "__reduce__", "__reduce_ex__")
        if not (is_named or isinstance(thing, Enum)) and any(
            getattr(named, hook) is not getattr(object, hook) for hook in hooks
        ):
            raise pickle.PicklingError(f"{named} may leave state out")
        return NotImplemented


class _Reader(pickle.Unpickler):
    """Builds only plain data, what a new environment is built of, and classes defined beside it."""

    def __init__(self, data: bytes, classes: set[tuple[str, str]]) -> None:
        super().__init__(io.BytesIO(data))
        self.classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in self.classes or name in _DATA_TYPES.get(module, "").split():
            return super().find_class(module, name)
        if any(module == own for own, _ in self.classes):  # a class that later episodes bring in
            found = getattr(sys.modules[module], name, None)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not part of the environment")


def _pickle(thing: Any) -> tuple[bytes | None, set[tuple[str, str]]]:
    copier = _Copier(file := _SmallFile())
    try:
        copier.dump(thing)
    except Exception:  # Objects that cannot be pickled say so with every kind of error.
        return None, copier.classes
    return file.getvalue(), copier.classes


def _copy(thing: Any) -> bytes | None:
    return _pickle(thing)[0]


def _classes_in(thing: Any) -> set[tuple[str, str]]:
    return _pickle(thing)[1]


def _read(data: bytes | None, classes: set[tuple[str, str]]) -> Any:
    try:
        return None if data is None else _Reader(data, classes).load()
    except pickle.UnpicklingError:
        return None
