"""Exploration rules: from Q-values to the actions taken while learning.

A rule is called as `rule(q, epsilon, rng)` and returns action numbers, [seeds, envs].
`q` is [seeds, envs, actions], -inf where an action is masked. `epsilon` is [seeds, 1].
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dqn.common.errors import require_range
from dqn.state import Stateful
from dqn.tensors.rng import Rng

Rule = Callable[[np.ndarray, np.ndarray, Rng], np.ndarray]
LOWEST = np.finfo(np.float32).min


def epsilon_greedy(q: np.ndarray, epsilon: np.ndarray, rng: Rng) -> np.ndarray:
    """With probability epsilon any legal action, otherwise one of the best."""
    return _choose(q, rng.uniform(q.shape[1]) < epsilon, rng)


def epsilon_ladder(
    q: np.ndarray, epsilon: np.ndarray, rng: Rng, exponent: float = 4.0
) -> np.ndarray:
    """Environment i of n explores with epsilon^(1 + exponent i / (n - 1)) (Horgan et al. 2018)."""
    return epsilon_greedy(q, epsilon ** (1 + np.linspace(0, exponent, q.shape[1])), rng)


def greedy(q: np.ndarray, epsilon: np.ndarray, rng: Rng) -> np.ndarray:
    """For noisy layers, where the noise in the weights does the exploring."""
    return _choose(q, np.zeros(q.shape[:2], bool), rng)


def boltzmann(q: np.ndarray, epsilon: np.ndarray, rng: Rng, temperature: float = 1.0) -> np.ndarray:
    """Draws from softmax(q / (temperature * epsilon)), so the epsilon schedule cools it."""
    gumbel = -np.log(-np.log(rng.uniform(*q.shape[1:])))
    return (q + temperature * epsilon[..., None] * gumbel).argmax(axis=-1)


class ExtendedEpsilonGreedy(Stateful):
    """Holds each random action for n steps, with P(n) ~ n^-exponent (Dabney et al. 2021)."""

    STATE: tuple[str, ...] = ("held", "steps_left")

    def __init__(self, shape: tuple[int, int], exponent: float = 2.0) -> None:
        require_range("exploration.kwargs.exponent", exponent, 1, above=True)
        self._duration_cdf = _duration_cdf(exponent, 10_000)
        self._seed, self._env = np.indices(shape)
        self.held, self.steps_left = np.zeros(shape, np.int64), np.zeros(shape, np.int64)

    def __call__(self, q: np.ndarray, epsilon: np.ndarray, rng: Rng) -> np.ndarray:
        holding = (self.steps_left > 0) & (q[self._seed, self._env, self.held] > -np.inf)
        explore = rng.uniform(q.shape[1]) < epsilon
        further_steps = self._further_steps(rng.uniform(q.shape[1]))
        self.held = np.where(holding, self.held, _choose(q, explore, rng))
        self.steps_left = np.where(holding, self.steps_left - 1, explore * further_steps)
        return self.held

    def episodes_ended(self, ended: np.ndarray) -> None:
        self.steps_left[ended] = 0

    def _further_steps(self, uniform: np.ndarray) -> np.ndarray:
        return self._duration_cdf.searchsorted(uniform)


class Mixed(ExtendedEpsilonGreedy):
    """Of each four environments, two are epsilon-greedy, a scout holds its random actions to reach
    far places, and a wanderer has a far higher epsilon, to leave the loops of a greedy policy.

    While nothing tells good actions from bad, the two hold theirs too, the scout wanders, and a
    hold of 32 to 64 steps is about as likely as one of 2 to 4.
    """

    STATE = (*ExtendedEpsilonGreedy.STATE, "first_reward", "clues")
    ENOUGH_CLUES = 10
    WANDERING = 0.25  # the power of epsilon

    def __init__(self, shape: tuple[int, int], exponent: float = 2.0) -> None:
        super().__init__(shape, exponent)
        place = np.arange(shape[1]) % 4
        self._is_scout, self._is_wanderer = place == 1, place == 3
        self._searching_cdf = _duration_cdf(1, 64)
        self.first_reward = np.full((shape[0], 1), np.nan)
        self.clues = np.zeros((shape[0], 1), np.int64)
        self._share_jobs()

    def __call__(self, q: np.ndarray, epsilon: np.ndarray, rng: Rng) -> np.ndarray:
        self.steps_left *= self._may_hold
        return super().__call__(q, epsilon**self._power, rng)

    def rewarded(self, reward: np.ndarray, terminated: np.ndarray) -> None:
        """A clue is a reward unlike the first, or an end to steps that each pay or cost."""
        if self._any_lost:
            np.copyto(self.first_reward, reward[:, :1], where=np.isnan(self.first_reward))
            is_clue = (reward != self.first_reward) | (terminated & (reward != 0))
            if is_clue.any():
                self.clues += is_clue.sum(1, keepdims=True)
                self._share_jobs()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._share_jobs()

    def _share_jobs(self) -> None:
        self._is_lost = is_lost = self.clues < self.ENOUGH_CLUES
        self._any_lost = bool(is_lost.any())
        self._may_hold = self._is_scout | is_lost & ~self._is_wanderer
        self._power = np.where(self._is_wanderer | is_lost & self._is_scout, self.WANDERING, 1)

    def _further_steps(self, uniform: np.ndarray) -> np.ndarray:
        usual = super()._further_steps(uniform)
        if not self._any_lost:
            return usual
        return np.where(self._is_lost, self._searching_cdf.searchsorted(uniform), usual)


def _duration_cdf(exponent: float, longest: int) -> np.ndarray:
    weights = np.arange(1, longest + 1, dtype=float) ** -exponent
    return np.cumsum(weights) / weights.sum()


def _choose(q: np.ndarray, explore: np.ndarray, rng: Rng) -> np.ndarray:
    """A uniform draw among the legal actions where `explore`, and among the maxima elsewhere."""
    least = np.maximum.reduce(q, -1)
    least[explore] = LOWEST
    return ((q >= least[..., None]) + rng.uniform(*q.shape[1:])).argmax(-1)


RULES: dict[str, Callable[..., object]] = {
    "epsilon_greedy": epsilon_greedy,
    "ladder": epsilon_ladder,
    "extended": ExtendedEpsilonGreedy,
    "mixed": Mixed,
    "boltzmann": boltzmann,
    "noisy": greedy,
}
