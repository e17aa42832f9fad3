"""The running statistics of Gymnasium's NormalizeObservation and NormalizeReward.

A policy learns on what those wrappers give after many steps, and new ones give something else. So
the statistics go with the policy, and each environment that scores it gets them, frozen.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from dqn.envs.attributes import Attributes, layers
from dqn.envs.batch import EnvBatch, Envs
from dqn.envs.make import EnvFactory
from dqn.envs.vector.batch import VectorBatch
from dqn.envs.vector.group import Group
from dqn.envs.vector.rows import vector_layers
from dqn.envs.vector.single import FirstRow
from dqn.envs.workers import WorkerPool
from dqn.replay.sources import Source

type Statistics = dict[str, list[Any]]  # for each wrapper, by name: the mean, variance and count

_KINDS = tuple(
    getattr(package, name)
    for package in (gym.wrappers, gym.wrappers.vector)
    for name in ("NormalizeObservation", "NormalizeReward")
)


def of_each_seed(source: Source, make: EnvFactory, num_seeds: int) -> list[Statistics]:
    """Pooled over each seed's environments."""
    found = [
        [(name, _moments(wrapper)) for name, wrapper in _wrappers(env)]
        for env in _in_this_process(getattr(source, "envs", None), make)
    ]
    seeds: list[Statistics] = []
    for share in np.array_split(np.arange(len(found)), num_seeds):
        by_name = defaultdict(list)
        for name, moments in (each for row in share for each in found[row]):
            by_name[name].append(moments)
        seeds.append({name: _pooled(each) for name, each in by_name.items()})
    return seeds


def freeze[E](env: E, statistics: Statistics) -> E:
    for name, wrapper in _wrappers(env):
        if name in statistics:
            running, (mean, variance, count) = _running(wrapper), statistics[name]
            running.mean, running.var = np.array(mean), np.array(variance)
            running.count, wrapper.update_running_mean = count, False
    return env


def frozen_in_turn(make: Callable[..., Any], rows: Sequence[Statistics]) -> Callable[..., Any]:
    """Each environment that it makes gets the next row's. A vector one takes up several rows."""
    made = 0

    def make_next(**size: int) -> Any:
        nonlocal made
        env = freeze(make(**size), rows[made])
        made += env.num_envs if isinstance(env, VectorEnv) else 1
        return env

    return make_next


def names_in(env: gym.Env) -> list[str]:
    return sorted({name for name, _ in _wrappers(env)})


def warn_of_distorted_scores(names: Sequence[str], known: Statistics) -> None:
    for name in names:
        if name not in known:
            cause = "starts its statistics again in every evaluation, which distorts the scores"
        elif "Reward" in name:
            cause = "gives each seed's scores a unit of their own"
        else:
            continue
        message = f"{name} {cause}: leave it out, as the agent does its own scaling"
        warnings.warn(message, stacklevel=1)


def _in_this_process(envs: Envs | None, make: EnvFactory) -> Iterator[Any]:
    if isinstance(envs, EnvBatch):
        yield from (each.env for each in envs.envs)
    elif isinstance(envs, VectorBatch):
        yield from (each.env for each in envs.groups)
    elif isinstance(envs, WorkerPool):  # One environment here takes each one's statistics in turn.
        with make() as env:
            if names_in(env):
                attributes = Attributes(env)
                for saved in envs.save()["envs"]:
                    values = attributes.read(saved["values"])
                    attributes.assign({k: x for k, x in values.items() if "_rms." in k}, set())
                    yield env


def _wrappers(env: Any) -> Iterator[tuple[str, Any]]:
    """Those of each row of a vector environment have the same names."""
    is_vector, seen = isinstance(env, VectorEnv), list[str]()
    *wrappers, inner = vector_layers(env) if is_vector else layers(env)
    for wrapper in wrappers:
        if isinstance(wrapper, _KINDS):
            name = "vector." * is_vector + type(wrapper).__name__
            yield name + "'" * seen.count(name), wrapper
            seen.append(name)
    if isinstance(inner, FirstRow | Group):
        yield from _wrappers(inner.vector)
    for row in inner.envs if isinstance(inner, SyncVectorEnv) else ():
        yield from _wrappers(row)


def _running(wrapper: Any) -> Any:
    return wrapper.obs_rms if hasattr(wrapper, "obs_rms") else wrapper.return_rms


def _moments(wrapper: Any) -> list[Any]:
    running = _running(wrapper)
    return [np.array(running.mean, float), np.array(running.var, float), float(running.count)]


def _pooled(moments: Sequence[list[Any]]) -> list[Any]:
    means, variances, counts = map(np.array, zip(*moments, strict=True))
    mean = np.average(means, 0, counts)
    variance = np.average(variances + (means - mean) ** 2, 0, counts)
    return [mean.tolist(), variance.tolist(), counts.sum().item()]
