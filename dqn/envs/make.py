"""From an id, keyword arguments and wrappers to a Gymnasium environment."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import VectorEnv

from dqn.common import names
from dqn.common.errors import UserError, did_you_mean, require
from dqn.common.extras import missing_extra
from dqn.common.families import bsuite_id
from dqn.envs import bsuite
from dqn.envs.config import EnvConfig
from dqn.envs.games import PROVIDERS, register_games
from dqn.envs.vector.form import VectorForm, takes_num_envs

EnvFactory = Callable[[], gym.Env]


class Factory:
    """Makes a plain environment, here or in another process."""

    def __init__(
        self, env_id: str, make: Callable[..., Any], wrappers: list[Callable[[gym.Env], gym.Env]]
    ) -> None:
        self._id, self._make, self._wrappers = env_id, make, wrappers
        self._make_one = partial(make, num_envs=1) if takes_num_envs(make) else make
        self.vector: VectorForm | None = None  # set once `make` has given a vector environment

    def __call__(self) -> gym.Env:
        if self.vector:
            return self.vector.plain()
        env = _build(self._id, self._make_one)
        if isinstance(env, VectorEnv):
            self.vector = VectorForm.of(self._make, env)
            require(
                not self._wrappers,
                f"env.wrappers are for plain environments, and {self._id} gives a vector one: "
                "wrap it inside your function",
            )
            return self.vector.plain()
        for wrap in self._wrappers:
            env = wrap(env)
        return env


def env_factory(config: EnvConfig) -> Factory:
    if names_a_function(config.id):
        make = partial(names.resolve("env", config.id), **config.kwargs)
    elif (spec := find_spec(config.id)).entry_point is None:  # It has only a vector form.
        make = partial(gym.make_vec, spec, **config.kwargs)
    else:
        # We check every observation ourselves, where Gymnasium's checker sees only the first.
        make = partial(gym.make, spec, **{"disable_env_checker": True, **config.kwargs})
    wrappers = [_wrapper("env.preprocessing", entry) for entry in config.preprocessing]
    wrappers += [_wrapper("env.wrappers", entry) for entry in config.wrappers]
    return Factory(config.id, make, wrappers)


def vector_form(make: EnvFactory) -> VectorForm | None:
    """Where `make`, which has been called, stands for a vector environment."""
    return make.vector if isinstance(make, Factory) else None


def fixed_num_envs(config: EnvConfig) -> int | None:
    """The size of a vector environment whose function chooses that itself."""
    if not names_a_function(config.id):
        return None
    make = env_factory(config)
    make().close()
    return make.vector.fixed_size if make.vector else None


def names_a_function(env_id: str) -> bool:
    """`module:function`, as a run made by `dqn.fit(function)` records it."""
    if names.was_passed(env_id):
        return True
    if not re.fullmatch(r"[\w.]+:[\w.]+", env_id):
        return False
    try:
        return (
            callable(pkgutil.resolve_name(env_id)) and env_id.partition(":")[2] not in gym.registry
        )
    except (ImportError, AttributeError, ValueError):
        return False


def find_spec(env_id: str) -> EnvSpec:
    if env_id not in gym.registry and (task := bsuite_id(env_id)):
        return bsuite.spec(task)
    module, _, name = env_id.rpartition(":")
    if module in ("", *(provider for provider, _ in PROVIDERS.values())):
        register_games(env_id)
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"env={env_id}: {error}") from error
    require("<" not in name, f"{env_id} was a function: pass it again, as dqn.fit(function, ...)")
    try:
        namespace, base, version = parse_env_id(name)
    except gym.error.Error:
        raise UserError(f"'{env_id}' is not an environment id, such as CartPole-v1") from None
    if module and name not in gym.registry:
        register_games(name)
    if version is None and name not in gym.registry:
        name = get_env_id(namespace, base, find_highest_version(namespace, base))
    require(
        name in gym.registry, f"unknown environment '{env_id}'.{did_you_mean(name, gym.registry)}"
    )
    return gym.registry[name]


def _wrapper(key: str, entry: str | dict[str, Any]) -> Callable[[gym.Env], gym.Env]:
    kwargs = dict(entry) if isinstance(entry, dict) else {"_target_": entry}
    require("_target_" in kwargs, f"{key}: {entry} names no class under _target_")
    name = str(kwargs.pop("_target_"))
    wrapper = getattr(gym.wrappers, name, None) or names.resolve(key, name)
    try:
        inspect.signature(wrapper).bind(None, **kwargs)
    except TypeError as error:
        raise UserError(f"{key}: {name}: {error}") from None
    return partial(wrapper, **kwargs)


def _build(env_id: str, make: Callable[[], Any]) -> gym.Env | VectorEnv:
    try:
        env = make()
    except gym.error.DependencyNotInstalled as error:
        if "box2d" in str(error).lower():
            raise missing_extra("box2d", f"env={env_id}") from error
        raise UserError(f"env={env_id}: {error}") from error
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise UserError(f"env.kwargs: {str(error).partition(' was raised')[0]}") from error
    is_old = any(base.__module__ == "gym.core" for base in type(env).__mro__)
    require(
        isinstance(env, gym.Env | VectorEnv),
        f"{env_id} gave a {type(env).__name__}, not a gymnasium.Env"
        + ": it has the old Gym interface" * is_old,
    )
    return env
