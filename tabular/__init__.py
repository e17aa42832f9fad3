"""Tabular reinforcement learning, checked against exact answers. Start with `tabular.fit`."""

import importlib
from typing import Any

# Imported on first use, so that `python -m tabular.train --help` waits for no Numba or SciPy.
_HOMES = {
    "fit": "run.session",
    "Learner": "online.learner",
    "solve": "run.solving",
    "load": "tables",
    "Dataset": "offline.dataset",
    "read_csv": "offline.csv_format",
    "MDP": "mdp",
    "policy_evaluation": "exact",
    "policy_iteration": "exact",
    "start_value": "exact",
    "value_iteration": "exact",
    "semi_gradient_evaluation": "linear",
    "greedy_policy": "policies",
    "BinObservation": "problems.envs",
    "MDPEnv": "problems.envs",
    "StepEnv": "problems.envs",
    "gridworld": "problems.grids",
    "model_of": "problems.models",
    "maximization_bias": "problems.textbook",
    "random_walk": "problems.textbook",
    "windy_gridworld": "problems.textbook",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tabular' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tabular.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
