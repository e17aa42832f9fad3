"""Which task an environment is, whether it came from an id or from a function."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv

from dqn.envs.attributes import layers
from dqn.envs.vector.adapters import Adapter, KeepsOptions
from dqn.envs.vector.rows import vector_layers
from dqn.envs.vector.single import FirstRow

# Wrappers that leave the rewards, the moves and the true ends of episodes alone.
_KEEP_THE_TASK = (
    gym.ObservationWrapper,
    gym.wrappers.FrameStackObservation,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.TimeLimit,
    *(gym.vector.VectorObservationWrapper, gym.wrappers.vector.RecordEpisodeStatistics),
    *(Adapter, KeepsOptions),
)
_NOT_OF_THE_TASK = (
    "render_mode",
    "max_episode_steps",
    "disable_env_checker",
    "num_envs",
    "vectorization_mode",
    "vector_kwargs",
)


def task_of(env: gym.Env) -> dict[str, Any]:
    """Its id or class, the arguments that are not the usual ones, and the wrappers that count."""
    *wrappers, inner = _all_layers(env)
    spec = inner.spec if isinstance(inner.spec, EnvSpec) else None  # envpool has another kind
    return {
        "id": spec.id if spec else type(inner).__qualname__,
        "kwargs": unusual_arguments(inner, spec.kwargs if spec else {}),
        "wrappers": [type(x).__name__ for x in wrappers if not isinstance(x, _KEEP_THE_TASK)],
    }


def _all_layers(env: gym.Env) -> list[Any]:
    """Those of a vector environment too, down to its first plain one if it has that here."""
    *found, inner = layers(env)
    if not isinstance(inner, FirstRow):
        return [*found, inner]
    *wrappers, vector = vector_layers(inner.vector)
    return (
        [*found, *wrappers, *layers(vector.envs[0])]
        if isinstance(vector, SyncVectorEnv)
        else [*found, *wrappers, vector]
    )


def unusual_arguments(env: gym.Env, kwargs: Mapping[str, Any]) -> dict[str, str]:
    """Those of `kwargs` that are neither registered with `env` nor its defaults, as text."""
    inner = env.unwrapped
    usual = {key: each.default for key, each in inspect.signature(type(inner)).parameters.items()}
    if isinstance(inner.spec, EnvSpec) and inner.spec.id in gym.registry:
        usual |= gym.registry[inner.spec.id].kwargs
    return {
        key: _text(value)
        for key, value in kwargs.items()
        if key not in _NOT_OF_THE_TASK and not (key in usual and _text(value) == _text(usual[key]))
    }


def difference(recorded: Mapping[str, Any], env: gym.Env) -> str | None:
    """Words how a recorded task differs from `env`, in the parts that were recorded."""
    ours = task_of(env)
    for key, theirs in recorded.items():
        if theirs != ours[key]:
            return (
                f"{theirs}, not {ours[key]}" if key == "id" else f"{key} {theirs}, not {ours[key]}"
            )
    return None


def reward_threshold(env: gym.Env, cap: int | None, default_cap: int) -> float | None:
    """The score that counts as solved, if the task is still the one that was registered with it."""
    task = task_of(env)
    registered = gym.registry.get(task["id"]) if env.unwrapped.spec else None
    if not registered or task["kwargs"] or task["wrappers"]:
        return None
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, gym.wrappers.TimeLimit)]
    limit = min(filter(None, [cap, *limits]), default=None)
    same_limit = limit == (registered.max_episode_steps or default_cap)
    return registered.reward_threshold if same_limit else None


def _text(value: Any) -> str:
    def plain(thing: Any) -> Any:
        return thing.tolist() if hasattr(thing, "tolist") else type(thing).__name__

    return json.dumps(value, default=plain, skipkeys=True)
