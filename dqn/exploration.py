"""Exploration rules: from Q-values to the actions taken while learning.

A rule is called as `rule(q, epsilon, random)` and returns action numbers, [seeds, envs].
`q` is [seeds, envs, actions], -inf where an action is masked. `epsilon` is [seeds, 1].
"""

import inspect
from collections.abc import Callable
from functools import partial

import numpy as np

from dqn.common import names
from dqn.common.errors import UserError, require, require_range
from dqn.config import ExplorationConfig
from dqn.networks.q_function import LOWEST
from dqn.state import Stateful
from dqn.streams import Streams

Rule = Callable[[np.ndarray, np.ndarray, Streams], np.ndarray]


def epsilon_greedy(q: np.ndarray, epsilon: np.ndarray, random: Streams) -> np.ndarray:
    """With probability epsilon any legal action, otherwise one of the best."""
    return _choose(q, random.uniform(q.shape[1]) < epsilon, random)


def greedy(q: np.ndarray, epsilon: np.ndarray, random: Streams) -> np.ndarray:
    """For noisy layers, where the noise in the weights does the exploring."""
    return _choose(q, np.zeros(q.shape[:2], bool), random)


def boltzmann(
    q: np.ndarray, epsilon: np.ndarray, random: Streams, temperature: float = 1.0
) -> np.ndarray:
    """Draws from softmax(q / (temperature * epsilon)), so the epsilon schedule cools it."""
    gumbel = -np.log(-np.log(random.uniform(*q.shape[1:])))
    return (q + temperature * epsilon[..., None] * gumbel).argmax(axis=-1)


class ExtendedEpsilonGreedy(Stateful):
    """Holds each random action for n steps, with P(n) ~ n^-exponent (Dabney et al. 2021)."""

    STATE = ("held", "steps_left")

    def __init__(self, shape: tuple[int, int], exponent: float = 2.0) -> None:
        require_range("exploration.kwargs.exponent", exponent, 1, above=True)
        weights = np.arange(1, 10_001, dtype=float) ** -exponent
        self._duration_cdf = np.cumsum(weights) / weights.sum()
        self.held, self.steps_left = np.zeros(shape, np.int64), np.zeros(shape, np.int64)

    def __call__(self, q: np.ndarray, epsilon: np.ndarray, random: Streams) -> np.ndarray:
        still_legal = np.take_along_axis(q, self.held[..., None], axis=-1)[..., 0] > -np.inf
        holding = (self.steps_left > 0) & still_legal
        explore = random.uniform(q.shape[1]) < epsilon
        further_steps = np.searchsorted(self._duration_cdf, random.uniform(q.shape[1]))
        self.held = np.where(holding, self.held, _choose(q, explore, random))
        self.steps_left = np.where(holding, self.steps_left - 1, explore * further_steps)
        return self.held

    def episodes_ended(self, ended: np.ndarray) -> None:
        self.steps_left[ended] = 0


def _choose(q: np.ndarray, explore: np.ndarray, random: Streams) -> np.ndarray:
    """A uniform draw among the legal actions where `explore`, and among the maxima elsewhere."""
    least = np.maximum.reduce(q, -1)
    least[explore] = LOWEST
    return ((q >= least[..., None]) + random.uniform(*q.shape[1:])).argmax(-1)


RULES = {
    "epsilon_greedy": epsilon_greedy,
    "extended": ExtendedEpsilonGreedy,
    "boltzmann": boltzmann,
    "noisy": greedy,
}


def make_rule(config: ExplorationConfig, shape: tuple[int, int]) -> Rule:
    """A rule with state is a class, made with the (seeds, envs) shape."""
    rule = names.resolve("exploration.rule", config.rule, RULES)
    require(
        not isinstance(rule, type) or hasattr(rule, "state_dict"),
        "exploration.rule: a class must be a dqn.state.Stateful, so that the run can resume",
    )
    if rule is boltzmann:
        temperature = config.kwargs.get("temperature", 1)
        is_valid = isinstance(temperature, int | float) and temperature > 0
        require(is_valid, f"exploration.kwargs.temperature must be above 0, not {temperature}")
    try:
        inspect.signature(rule).bind_partial(**config.kwargs)
    except TypeError as error:
        raise UserError(f"exploration.kwargs: {config.rule} {error}") from None
    return (
        rule(shape, **config.kwargs) if isinstance(rule, type) else partial(rule, **config.kwargs)
    )
