"""Batch Monte Carlo, TD and Q-learning: all of the data, again and again, until nothing moves."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from dqn.common.errors import UserError, require
from tabular import exact
from tabular.config import Config, evaluates_policy, learns_q, samples_importance, sampling_of
from tabular.mdp import SUM_TOLERANCE
from tabular.offline.dataset import Dataset
from tabular.policies import as_policy, greedy_values, normalised, policy_values, require_coverage
from tabular.tables import Tables, given_table

SETTLED = 1e-10  # a change, as a share of the largest value
PATIENCE = 20  # passes in which it does not shrink


def temporal_difference(data: Dataset, config: Config, gamma: float) -> tuple[Tables, int]:
    """Sweep Q(s, a) <- the mean over its visits of R + gamma V(S'). Also gives the updates made.

    That is the TD update with step size 1 / N(s, a), summed over the batch (section 6.3).
    V is max_a Q for Q-learning. For TD it is Q averaged over the policy: the data's own, if none
    is given. An action that the data does not show keeps a Q of -inf, and is never chosen.
    """
    shown = data.counts > 0
    policy = None if config.method == "q_learning" else data_policy(data, config)
    require(
        policy is None or config.policy is None or config.n_step == 1,
        "n-step returns follow the data's policy, so they cannot evaluate another: set n_step=1",
    )
    if gamma == 1:
        whose = "every policy in the data" if policy is None else "the data's policy"
        walk = normalised(shown) if policy is None else policy
        exact.require_end(data.maximum_likelihood_mdp(), walk, whose, data.states)
    mean_reward, discounts = _mean_targets(data, gamma, config.n_step)

    def backup(V: np.ndarray) -> np.ndarray:
        return np.where(shown, mean_reward + (discounts @ V).reshape(shown.shape), -np.inf)

    def sweep(V: np.ndarray) -> np.ndarray:
        return greedy_values(backup(V)) if policy is None else policy_values(backup(V), policy)

    V, sweeps = exact.sweep_until_settled(sweep, data.n_states)
    if learns_q(config):
        tables = Tables.of(backup(V), policy, data.counts)
    else:
        tables = Tables.of(V, policy, data.counts.sum(axis=1))
    return tables, sweeps * len(data.transitions)


def monte_carlo(data: Dataset, config: Config, gamma: float) -> tuple[Tables, int]:
    """The mean of the returns, where batch updates would settle: the online rule, replayed.

    A truncated episode is completed with the estimate of its last state. To leave it out would
    favour short episodes.
    """
    from tabular.online import rules  # Numba, which the other methods need not wait for
    from tabular.online.agent import new_agent, new_history
    from tabular.online.loop import replay_loop

    if config.truncated_episodes == "discard":
        data = data.complete_episodes()
    steps = len(data.transitions)
    require(
        steps, "no episode in the dataset terminates, so truncated_episodes=discard leaves none"
    )
    history = new_history(steps)
    history[:steps] = data.transitions

    shown, everything = data.counts > 0, np.ones(data.counts.shape, bool)
    target = normalised(data.counts) if config.method == "mc" else None
    if config.method == "mc" and config.policy is not None:
        target = _given_policy(config.policy, everything, "policy", data)
    if samples_importance(config):
        history["action_prob"][:steps] = _behaviour_probabilities(data, config, target)

    values = np.where(shown, 0.0, -np.inf) if learns_q(config) else np.zeros((data.n_states, 1))
    # The online rule gets only the settings that mean something for a batch.
    averaging = Config(dataset=data, method=config.method, step_size="average")
    averaging.estimate, averaging.visits = "Q" if learns_q(config) else "V", config.visits
    if samples_importance(config):
        averaging.policy, averaging.importance_sampling = target, sampling_of(config)
    cut = np.flatnonzero(data.transitions["truncated"])
    last_states, last_rewards = history["next_state"][cut], history["reward"][cut]
    history["terminated"][cut], history["truncated"][cut] = True, False

    def replayed(rest: np.ndarray) -> tuple[np.ndarray, tuple[Tables, int]]:
        history["reward"][cut] = last_rewards + gamma * rest
        agent = new_agent(averaging, gamma, steps, 0, values.copy(), None, target, history)
        replay_loop(rules.monte_carlo)(agent, steps)
        require(
            not agent.clock["diverged"], "the ratios overflow: use importance_sampling=weighted"
        )
        tables = agent.tables()
        return tables.V[last_states], (tables, int(agent.clock["updates"]))

    result, has_settled = _until_settled(replayed, len(cut), len(set(last_states)))
    require(
        has_settled or target is None,  # A greedy policy may swap between near ties for ever.
        "the values that complete the truncated episodes do not settle: set gamma below 1, "
        "truncated_episodes=discard, or method=td",
    )
    return result


def _until_settled[T](
    again: Callable[[np.ndarray], tuple[np.ndarray, T]], size: int, longest_chain: int
) -> tuple[T, bool]:
    """Feeds `again` the numbers that it gave, from zeros, for as long as their change shrinks."""
    numbers, least_change, stalled = np.zeros(size), np.inf, 0
    while stalled < longest_chain + PATIENCE:
        before, (numbers, result) = numbers, again(numbers)
        change = np.abs(numbers - before).max(initial=0)
        if change <= SETTLED * np.abs(numbers).max(initial=0):
            return result, True
        stalled = 0 if change < least_change * (1 - 1e-6) else stalled + 1
        least_change = min(least_change, change)
    return result, False


def data_policy(data: Dataset, config: Config) -> np.ndarray:
    """The policy to evaluate, over the actions that the data shows."""
    if not evaluates_policy(config) or config.policy is None:
        return normalised(data.counts)
    return _given_policy(config.policy, data.counts > 0, "policy", data)


def _given_policy(given: object, allowed: np.ndarray, key: str, data: Dataset) -> np.ndarray:
    return as_policy(given_table(given, "policy"), allowed, key, needed=data.visited)


def _mean_targets(data: Dataset, gamma: float, n: int) -> tuple[np.ndarray, sparse.csr_array]:
    """The mean n-step target of each pair is mean_reward + discounts @ V.

    Adding up the visits once makes a sweep's cost independent of the number of rows.
    """
    steps, now = data.transitions, np.arange(len(data.transitions))
    last = np.minimum(now + n - 1, data.last_step)
    rewards = np.zeros(len(steps))
    for k in range((last - now).max() + 1):
        inside = np.flatnonzero(now + k <= last)
        rewards[inside] += gamma**k * steps["reward"][inside + k]
    discount = gamma ** (last - now + 1.0) * ~steps["terminated"][last]

    share = 1 / data.counts.flat[data.pair]
    mean_reward = np.bincount(data.pair, share * rewards, data.counts.size)
    discounts = sparse.csr_array(
        (share * discount, (data.pair, steps["next_state"][last])),
        shape=(data.counts.size, data.n_states),
    )
    return mean_reward.reshape(data.counts.shape), discounts


def _behaviour_probabilities(
    data: Dataset, config: Config, target: np.ndarray | None
) -> np.ndarray:
    """b(A | S) at each step, from `behaviour` or the data. It must cover the target."""
    if config.behaviour is not None:
        everything = np.ones(data.counts.shape, bool)
        behaviour = _given_policy(config.behaviour, everything, "behaviour", data)
        for state, action in np.argwhere((data.counts > 0) & (behaviour == 0))[:1]:
            raise UserError(
                f"the data takes action {action} in state {state}; behaviour never does"
            )
        chances = behaviour.flat[data.pair]
    else:
        chances = data.transitions["action_prob"]
        require(
            not np.isnan(chances).any(),
            "off-policy Monte Carlo needs action_prob in every row of the dataset, or behaviour=",
        )
        # The data rules an action out only where the others always have all of the probability.
        least = np.where(data.counts > 0, 1.0, 0.0)
        np.minimum.at(least.reshape(-1), data.pair, chances)
        behaviour = least + (least.sum(axis=1, keepdims=True) < 1 - SUM_TOLERANCE)
    if target is not None:
        require_coverage(behaviour, target * data.visited[:, None])
    return chances
