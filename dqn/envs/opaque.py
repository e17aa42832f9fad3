"""The objects in an environment that no checkpoint can hold, and what can be seen of them."""

import contextlib
import inspect
import io
import pickle
import sys
from typing import Any

import gymnasium as gym

from dqn.envs.plain_data import name_of

# Their objects hold nothing of the task, so a new environment's own will do.
_STATELESS = ("_thread", "threading", "logging", "tempfile", "weakref", "pygame", "tqdm")
# Their objects hold one episode, which a replay rebuilds.
_SIMULATORS = ("ale_py", "Box2D", "envpool", "mujoco")
_PICKLING_HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__")


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def is_plain_class(kind: type) -> bool:
    """Whether the attributes of its instances are all their state."""
    package = package_of(kind)
    if package in (*_STATELESS, *_SIMULATORS) or kind.__new__ is not object.__new__:
        return False
    if issubclass(kind, gym.vector.AsyncVectorEnv):
        return False
    if issubclass(kind, gym.Env):  # whatever its hooks: EzPickle, for one, drops all state
        return True
    has_hooks = any(getattr(kind, hook) is not getattr(object, hook) for hook in _PICKLING_HOOKS)
    return not has_hooks and (package not in sys.stdlib_module_names or package == "queue")


def is_simulator(thing: Any) -> bool:
    if isinstance(thing, gym.vector.AsyncVectorEnv):  # Its state is in other processes.
        return True
    return any(package_of(kind) in _SIMULATORS for kind in type(thing).__mro__)


def visible_state(thing: Any) -> Any:
    """Something that changes when `thing` does, or None if we cannot see inside it."""
    if is_simulator(thing) or any(package_of(kind) in _STATELESS for kind in type(thing).__mro__):
        return ()
    if inspect.isgenerator(thing):
        frame = getattr(thing, "gi_frame", None)
        return (frame.f_lasti, list(frame.f_locals.values())) if frame else ()
    if inspect.isroutine(thing) and getattr(thing, "__self__", None) is not None:
        return thing.__name__, getattr(thing, "__self__", None)
    if inspect.isfunction(thing):
        return name_of(thing), thing.__code__.co_code, thing.__defaults__, thing.__closure__
    if inspect.isroutine(thing) or inspect.ismodule(thing) or isinstance(thing, type):
        return name_of(thing)
    with contextlib.suppress(Exception):  # What cannot be pickled says so with any kind of error.
        if isinstance(thing, io.IOBase):
            return thing.tell() if thing.readable() and not thing.writable() else ()
        return pickle.dumps(thing)
    return None
