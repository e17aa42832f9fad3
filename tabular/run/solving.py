"""The methods that need no seed: dynamic programming, and learning from a dataset."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dqn.common.errors import UserError, require
from tabular import exact, files
from tabular.applied import all_applied
from tabular.config import METHODS, Config, config_from, evaluates_policy
from tabular.mdp import MDP
from tabular.offline import methods
from tabular.offline.csv_format import read_csv
from tabular.offline.dataset import REQUIRED, Dataset
from tabular.policies import as_policy
from tabular.problems.problem import Problem, problem_from
from tabular.tables import Tables, given_table

Facts = dict[str, Any]  # for result.json
NOTHING_TO_DO = "name a problem, such as env=FrozenLake-v1, or data, such as dataset=episodes.csv"


def solve(env: Any = None, method: str = "value_iteration", **settings: Any) -> Tables:
    """The tables of an exact or offline method, with the command's keys and no run folder."""
    config = config_from(method=method, **settings)
    require(not config.learns_online, f"{method} learns from experience: use tabular.Learner")
    with all_applied(config) as watched:
        problem = None if env is None else problem_from(env, watched, plays=False)
        tables, facts = solution(watched, problem)
    for note in facts.get("notes", ()):
        warnings.warn(note, stacklevel=2)
    return tables.shaped(problem.states.shape) if problem else tables


def solution(config: Config, problem: Problem | None) -> tuple[Tables, Facts]:
    gamma = config.discount(problem.gamma) if problem else config.discount()
    if config.dataset is not None:
        return _from_dataset(config, problem, gamma)
    if problem is None:
        raise UserError(NOTHING_TO_DO)
    if problem.model is None:
        raise UserError(f"{config.method} needs the exact model, but {problem.why_no_model}")
    policy = given_table(config.policy, "policy") if evaluates_policy(config) else None
    policy = as_policy(policy, problem.allowed, needed=problem.acted_in)
    return _from_model(config, problem.model, gamma, policy)


def _from_model(config: Config, mdp: MDP, gamma: float, policy: Any) -> tuple[Tables, Facts]:
    if config.method == "policy_evaluation":
        solution = exact.policy_evaluation(mdp, gamma, policy, config.horizon)
    else:
        solution = getattr(exact, config.method)(mdp, gamma, config.horizon)
    seen = mdp.n_observations
    if config.horizon is None:
        tables = Tables(solution.V[:seen], solution.policy[:seen], solution.Q[:seen])
    else:
        Q = solution.Q[:, :seen]
        tables = Tables(solution.V[0, :seen], solution.policy[0, :seen], Q[0], Q_by_step=Q)
    return tables, {"steps": 0, "updates": solution.iterations, "start_value": solution.start_value}


def _from_dataset(config: Config, problem: Problem | None, gamma: float) -> tuple[Tables, Facts]:
    data = _dataset(config)
    notes = list(data.notes)
    if not data.has_actions:
        predicts = evaluates_policy(config) and config.policy is None
        require(
            predicts and (problem is None or problem.actions.size == 1),
            "the dataset has no actions, so it gives only the V of its own policy: add the column "
            "action, or use method=td or method=mc with no env or policy",
        )
    if problem is not None:
        data = data.numbered_as(problem.states, problem.actions)
    steps = data.transitions
    facts: Facts = {
        "notes": notes,
        "steps": len(steps),
        "episodes": int(data.ends.sum()),
        "truncated_episodes": int(steps["truncated"].sum()),
    }
    if METHODS[config.method].kind == "exact":
        policy = methods.data_policy(data, config)
        tables, more = _from_model(config, data.maximum_likelihood_mdp(), gamma, policy)
        tables, facts = replace(tables, visits=data.counts), more | facts
    elif config.method in ("td", "q_learning"):
        tables, facts["updates"] = methods.temporal_difference(data, config, gamma)
    else:
        tables, facts["updates"] = methods.monte_carlo(data, config, gamma)
    never_left = ~data.visited[steps["next_state"][steps["truncated"]]]
    facts["episodes_cut_in_unknown_states"] = int(never_left.sum())
    return replace(tables, states=data.states, actions=data.actions), facts


def _dataset(config: Config) -> Dataset:
    source = config.dataset
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.suffix.lower() != ".npz":
            return read_csv(path, config.decimal)
        source = files.read_arrays(path, needs=REQUIRED)
    require(
        isinstance(source, Mapping) or hasattr(source, "columns"),
        "dataset must be a CSV or .npz file, a Dataset, or its columns in a dict or a data frame",
    )
    return Dataset.from_arrays(**dict(source.items()))
