"""How good a table is: exactly, where the model is known, and on fresh episodes."""

import bisect
import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from dqn.common.errors import UserError
from tabular import exact
from tabular.config import Config, evaluates_policy, option
from tabular.mdp import MDP
from tabular.policies import greedy_policy, normalised
from tabular.problems.problem import Problem
from tabular.tables import Tables

FINAL_STREAM = 2  # of random numbers. The learner draws on 0 and 1, and its curve on later ones.


class Oracle:
    """The exact values that a method should reach: `policy`'s, or else the optimal ones."""

    def __init__(self, mdp: MDP, gamma: float, policy: np.ndarray | None = None) -> None:
        self.mdp, self.gamma, self.is_control = mdp, gamma, policy is None
        if policy is not None:
            self.solution = exact.evaluate_where_reached(mdp, gamma, policy)
        elif gamma < 0.999:
            self.solution = exact.value_iteration(mdp, gamma)
        else:
            self.solution = exact.policy_iteration(mdp, gamma)
        # An observation that stands for several states has no one value to compare with.
        reached = exact.reachable(mdp, None if policy is None else self.solution.policy)
        unambiguous = np.bincount(mdp.observation) == 1
        self._states = np.flatnonzero(reached[: mdp.n_observations] & unambiguous)
        self._last_policy: tuple[bytes, float | None] = (b"", None)

    def score(self, tables: Tables) -> dict[str, float | None]:
        """Errors are root mean squares over the states that can occur. `policy_value` and
        `regret` are None for a policy that never ends at gamma 1.
        """
        states, truth = self._states, self.solution
        scores = {
            "value_error": _rms(tables.V[states] - truth.V[states]),
            "predicted_value": float(self.mdp.start @ tables.V[self.mdp.observation]),
        }
        if tables.Q is not None:
            taken = self.mdp.allowed if self.is_control else truth.policy > 0
            known = taken[states] & (tables.Q[states] > -np.inf)
            scores["q_error"] = _rms(tables.Q[states][known] - truth.Q[states][known])
        if not self.is_control:
            return scores | {"policy_value": truth.start_value}
        value = self._value_of(tables.policy)
        regret = None if value is None else max(truth.start_value - value, 0.0)
        return scores | {
            "policy_value": value,
            "optimal_value": truth.start_value,
            "regret": regret,
        }

    def _value_of(self, policy: np.ndarray) -> float | None:
        key, value = self._last_policy  # late in a run the policy seldom changes
        if key != policy.tobytes():
            value = None
            with contextlib.suppress(exact.NeverEnds):
                complete = completed(policy, self.mdp.allowed[: len(policy)])
                value = exact.start_value(self.mdp, self.gamma, complete)
            self._last_policy = (policy.tobytes(), value)
        return value


def oracle_for(problem: Problem, config: Config, policy: np.ndarray) -> Oracle | None:
    """None without a model. Raises NeverEnds if `policy` is to be predicted and has no value."""
    if problem.model is None:
        return None
    gamma = config.discount(problem.gamma)
    if evaluates_policy(config):
        return Oracle(problem.model, gamma, completed(policy, problem.allowed))
    try:
        return Oracle(problem.model, gamma)
    except exact.NeverEnds:
        return None  # The states without an end may be ones that no episode reaches.


def completed(policy: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """`policy` over the allowed actions, and uniform in states about which it says nothing."""
    policy = policy * allowed
    return normalised(np.where(policy.any(axis=-1, keepdims=True), policy, allowed))


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    most_steps: int  # of each


def evaluation_of(problem: Problem, config: Config) -> Evaluation:
    if not config.eval_episodes:
        return Evaluation(0, 0)
    limit = option(config, "horizon") or problem.time_limit or config.eval_max_steps
    return Evaluation(config.eval_episodes, limit)


def play(
    problem: Problem,
    tables: Tables,
    config: Config,
    evaluation: Evaluation,
    stream: int = FINAL_STREAM,
) -> dict[str, Any]:
    """The undiscounted returns of the tables' policy, on fresh episodes of the real environment."""
    policy, episodes, seed = tables.policy, evaluation.episodes, config.seed
    if (Q := tables.Q_by_step) is not None:
        given = config.method == "policy_evaluation"
        policy = np.broadcast_to(policy, Q.shape) if given else greedy_policy(Q)
    rng = np.random.default_rng([seed, stream])
    allowed = np.ones(problem.actions.size, bool)
    totals: dict[Any, list[float]] = {}  # each state's cumulative probabilities, once it is met
    returns, capped = np.zeros(episodes), 0
    with problem.make_env() as env:
        for episode in range(episodes):
            observation, info = env.reset(seed=int(rng.integers(2**31)))
            for t in range(evaluation.most_steps):
                if problem.masked:
                    allowed = problem.action_mask(env, observation, info)
                state = problem.states.index(observation)
                at = (t, state) if policy.ndim == 3 else state
                if problem.masked or at not in totals:
                    totals[at] = completed(policy[at], allowed).cumsum().tolist()
                action = bisect.bisect(totals[at], rng.random() * totals[at][-1])
                observation, reward, terminated, truncated, info = env.step(
                    problem.actions.value(action)
                )
                returns[episode] += reward
                if terminated or truncated:
                    break
            else:
                capped += policy.ndim == 2
    if not np.isfinite(returns).all():
        raise UserError(
            f"seed {seed}, evaluation: the environment gave a reward that is not finite"
        )
    return {
        "eval_return_mean": float(returns.mean()) if episodes else None,
        "eval_return_std": float(returns.std()) if episodes else None,
        "eval_episodes": len(returns),
        "eval_episodes_capped": capped,
    }


def _rms(errors: np.ndarray) -> float | None:
    return float(np.sqrt(np.mean(errors**2))) if errors.size else None
