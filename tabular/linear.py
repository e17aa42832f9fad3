"""The step from a table to DQN: values as a linear function of features, V = X w."""

import numpy as np
from numpy.typing import ArrayLike

from tabular.exact import backup
from tabular.mdp import MDP
from tabular.policies import as_policy, policy_values


def semi_gradient_evaluation(
    mdp: MDP,
    gamma: float,
    policy: ArrayLike | None,
    features: np.ndarray,
    weights: np.ndarray,
    state_distribution: np.ndarray,
    step_size: float,
    sweeps: int,
) -> np.ndarray:
    """w += alpha sum_s d(s) [r + gamma V(S') - V(s)] x(s), in expectation (Sutton and Barto, 11.2).

    `features` is X, with a row for each state. Gives the weights before and after each sweep.
    """
    table = as_policy(policy, mdp.allowed)
    history = [np.asarray(weights, float)]
    for _ in range(sweeps):
        V = features @ history[-1]
        error = policy_values(backup(mdp, V, gamma), table) - V
        history.append(history[-1] + step_size * features.T @ (state_distribution * error))
    return np.array(history)
