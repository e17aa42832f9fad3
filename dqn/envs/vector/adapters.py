"""Gives well-known vector environments what they lack: a seeded reset, and resets of some rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from dqn.common.errors import require
from dqn.envs.vector.rows import OF_PLAIN_ENVS, vector_layers

# Native code takes 32-bit signed seeds, and adds each row's number to them.
NATIVE_SEEDS = 2**30
Options = dict[str, Any] | None


class Adapter(VectorWrapper):
    """Its `reset` takes a seed for each row, and reset_mask."""


def adapted(vector: VectorEnv) -> VectorEnv:
    """With the adapter that it needs, which goes beneath its wrappers."""
    *wrappers, inner = vector_layers(vector)
    kind = type(inner)
    if any(base.__module__.startswith("envpool.") for base in kind.__mro__):
        inner = Pool(inner)
    elif (kind.__module__, kind.__name__) == CartPoles.WRAPS:
        inner = CartPoles(inner)
    elif wrappers:
        inner = KeepsOptions(inner)
    if not wrappers:
        return inner
    wrappers[-1].env = inner  # type: ignore[attr-defined]
    return vector


def seed_for(vector: VectorEnv, seeds: Sequence[int]) -> Any:
    """Each row's own seed where it can take one, so that it plays as a plain environment does."""
    if any(isinstance(layer, (Adapter, *OF_PLAIN_ENVS)) for layer in vector_layers(vector)):
        return list(seeds)
    return seeds[0] % NATIVE_SEEDS


class KeepsOptions(VectorWrapper):
    """Gymnasium takes reset_mask out of the options, where its wrappers look for it afterwards."""

    def reset(self, *, seed: Any = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed, options=options and dict(options))


class Pool(Adapter):
    """An envpool, which is seeded when it is made, and answers a reset with only those rows."""

    env: Any

    def __init__(self, pool: Any) -> None:
        require(not pool.is_async, "envpool must step all its environments: leave out batch_size")
        super().__init__(pool)
        self._ended = np.zeros(pool.num_envs, bool)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        result = self.env.step(actions)
        self._actions, self._ended = actions, result[2] | result[3]
        return result

    def reset(self, *, seed: Any = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._make_again([each % NATIVE_SEEDS for each in seed])
        if not options:
            self._ended[:] = False
            return self.env.reset()
        [rows] = options["reset_mask"].nonzero()
        if self._ended[rows].all():  # Unlike its reset, this goes on with a game after a lost life.
            observation, *_, info = self.env.step(self._actions[rows], rows)
        else:
            observation, info = self.env.reset(rows)
        self._ended[rows] = False
        position = np.zeros(len(options["reset_mask"]), int)  # The other rows are not read.
        position[info["env_id"]] = np.arange(len(rows))
        return _taken(observation, position), _taken(info, position)

    def _make_again(self, seeds: list[int]) -> None:
        old, spec = self.env, self.env.spec
        self.env = type(old)(type(spec)(spec.config._replace(env_seed=seeds)))
        vars(self.env).update({k: x for k, x in vars(old).items() if k.startswith("_render_")})
        old.close()


def _taken(batch: Any, position: np.ndarray) -> Any:
    if isinstance(batch, dict):
        return {key: _taken(part, position) for key, part in batch.items()}
    return batch.take(position, 0)


class CartPoles(Adapter):
    """Gymnasium's vector CartPole can only reset all rows, so the plain one begins each episode."""

    WRAPS = ("gymnasium.envs.classic_control.cartpole", "CartPoleVectorEnv")
    env: Any

    def __init__(self, vector: VectorEnv) -> None:
        from gymnasium.envs.classic_control import CartPoleEnv

        super().__init__(vector)
        vector.reset(seed=0)
        self._starters = [CartPoleEnv() for _ in range(vector.num_envs)]

    def reset(self, *, seed: Any = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        rows = options["reset_mask"].nonzero()[0].tolist() if options else range(self.num_envs)
        for row in rows:
            self._starters[row].reset(seed=seed and seed[row])
            place_cart(self.env, row, self._starters[row].state)
        return self.env.state.T.astype(np.float32), {}


def place_cart(vector: Any, row: int, state: Any, steps: int = 0) -> None:
    """Put a row of the vector CartPole in a plain one's state, `steps` into its episode."""
    vector.state[:, row], vector.steps[row], vector.prev_done[row] = state, steps, False


class FirstFrameFillsStack(VectorWrapper):
    """ale-py's stack begins with blank frames, where the plain form repeats the first one."""

    def __init__(self, vector: VectorEnv) -> None:
        super().__init__(vector)
        self._blanks = np.zeros(vector.num_envs, int)

    def reset(self, *, seed: Any = None, options: Options = None) -> tuple[Any, dict[str, Any]]:
        rows = options["reset_mask"] if options else slice(None)
        stacks, info = self.env.reset(seed=seed, options=options)
        self._blanks[rows] = stacks.shape[1] - 1
        return self._filled(stacks), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        stacks, reward, terminated, truncated, info = self.env.step(actions)
        self._blanks -= self._blanks > 0
        return self._filled(stacks), reward, terminated, truncated, info

    def _filled(self, stacks: np.ndarray) -> np.ndarray:
        for row in self._blanks.nonzero()[0]:
            stacks[row, : self._blanks[row]] = stacks[row, self._blanks[row]]
        return stacks
