"""Gymnasium environments made from an MDP, from a step function, or by binning a box."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from dqn.common.errors import UserError, require
from tabular.mdp import MDP


@dataclass(frozen=True)
class Layout:
    """How to draw states that lie row by row on a grid."""

    rows: tuple[str, ...]  # a character for each cell; "." is an ordinary one
    arrows: str  # one for each action
    STANDING: ClassVar[str] = ".S"  # the cells in which an agent acts

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.rows[0])


class MDPEnv(gym.Env):
    """Samples an MDP. `gamma` is the discount that the problem is usually posed with."""

    def __init__(self, mdp: MDP, layout: Layout | None = None, gamma: float | None = None) -> None:
        self.mdp, self.layout, self.gamma = mdp, layout, gamma
        self.observation_space = gym.spaces.Discrete(mdp.n_observations)
        self.action_space = gym.spaces.Discrete(mdp.n_actions)
        self._has_mask = not mdp.allowed.all()
        self._state = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        return self._enter(self._draw(self.mdp.start))

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        if not (0 <= action < self.mdp.n_actions and self.mdp.allowed[self._state, action]):
            raise UserError(f"action {action} is not allowed in state {self._state}")
        pair = self._state * self.mdp.n_actions + int(action)
        outcomes = self.mdp.outcomes[slice(*self.mdp.first_outcome[pair : pair + 2])]
        outcome = outcomes[self._draw(outcomes["probability"])]
        reward = self.np_random.normal(outcome["reward"], outcome["reward_std"])
        observation, info = self._enter(outcome["next_state"])
        return observation, float(reward), bool(outcome["terminated"]), False, info

    def _draw(self, chances: np.ndarray) -> int:
        totals = chances.cumsum()
        return int(totals.searchsorted(self.np_random.random() * totals[-1], side="right"))

    def _enter(self, state: int) -> tuple[int, dict]:
        self._state = state
        info = {"action_mask": self.mdp.allowed[state].astype(np.int8)} if self._has_mask else {}
        return int(self.mdp.observation[state]), info


class StepEnv(gym.Env):
    """A user's `step(state, action, rng) -> (next_state, reward, terminated)`.

    `start` is the first state, or a function `start(rng)` that draws it.
    """

    def __init__(
        self,
        step: Callable[[int, int, np.random.Generator], tuple[int, float, bool]],
        n_states: int,
        n_actions: int,
        start: int | Callable[[np.random.Generator], int] = 0,
    ) -> None:
        self._step, self._start, self._state = step, start, 0
        self.observation_space = gym.spaces.Discrete(n_states)
        self.action_space = gym.spaces.Discrete(n_actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._state = self._start(self.np_random) if callable(self._start) else self._start
        return self._state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        self._state, reward, terminated = self._step(self._state, action, self.np_random)
        return self._state, reward, terminated, False, {}


class BinObservation(gym.ObservationWrapper):
    """Cuts each dimension of a Box into equal bins between `low` and `high`.

    They default to the box's own bounds. What lies beyond them falls into the outermost bins.
    """

    def __init__(
        self,
        env: gym.Env,
        bins: ArrayLike,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ) -> None:
        super().__init__(env)
        box = env.observation_space
        if not isinstance(box, gym.spaces.Box):
            raise UserError(f"bins are for Box observations, and these are {box}")

        def per_dimension(key: str, values: ArrayLike) -> np.ndarray:
            flat = np.ravel(values).astype(float)
            require(flat.size in (1, box.low.size), f"{key} needs 1 or {box.low.size} numbers")
            return np.broadcast_to(flat, box.low.size)

        counts = per_dimension("bins", bins)
        require((counts >= 1).all() and not (counts % 1).any(), "bins must be whole and above 0")
        self._low = per_dimension("bin_low", box.low if low is None else low)
        width = per_dimension("bin_high", box.high if high is None else high) - self._low
        # Gymnasium marks some unbounded dimensions with the largest float32.
        for dimension in np.flatnonzero(~((width > 0) & (width < 1e38)))[:1]:
            raise UserError(
                f"dimension {dimension} of the observation has no finite range to cut into bins: "
                "give bin_low=[...] and, above it, bin_high=[...]"
            )
        self._bins_per_unit, self._last = counts / width, counts - 1
        self.observation_space = gym.spaces.MultiDiscrete(counts.astype(np.int64))

    def observation(self, observation: Any) -> np.ndarray:
        position = (np.ravel(observation) - self._low) * self._bins_per_unit
        if np.isnan(position).any():
            raise UserError(f"the environment gave the observation {observation}")
        return np.minimum(np.maximum(position, 0), self._last).astype(np.int64)
