"""Dyna's learned model: for each state and action, a linked list of its outcomes and counts."""

from typing import Any

import numpy as np

from tabular.mdp import MDP
from tabular.online.agent import MODELLED_OUTCOME, Agent
from tabular.online.jit import below, compiled, uniform


@compiled
def observe(agent: Agent, step: Any) -> None:
    outcome = _count(
        agent, step["state"], step["action"], step["next_state"], step["terminated"], 1.0
    )
    outcome["seen"] += 1
    outcome["reward"] += (step["reward"] - outcome["reward"]) / outcome["seen"]


@compiled
def known_pair(agent: Agent) -> tuple[int, int]:
    """Any state and action that the model knows."""
    while True:
        pair = agent.model_pairs[below(agent.rng, agent.clock["modelled_pairs"])]
        state, action = divmod(pair, agent.model.shape[1])
        if agent.values[state, action] != -np.inf:  # a prior may know of masked actions
            return state, action


@compiled
def imagine(agent: Agent, state: int, action: int) -> Any:
    """An outcome, drawn in proportion to its count."""
    left = uniform(agent.rng) * agent.model[state, action]["count"]
    outcome = agent.model_outcomes[agent.model[state, action]["latest"]]
    while left >= outcome["count"] and outcome["earlier"] >= 0:
        left -= outcome["count"]
        outcome = agent.model_outcomes[outcome["earlier"]]
    return outcome


def with_prior(agent: Agent, prior: MDP, count: float) -> Agent:
    """An agent that knows `prior` as well as if it had tried each of its pairs `count` times."""
    agent = with_room(agent, len(prior.outcomes))
    for state, action, chance, next_state, reward, terminated, _ in prior.outcomes.tolist():
        if state >= prior.n_observations:
            break
        pseudo_count = count * chance
        outcome = _count(
            agent, state, action, prior.observation[next_state], terminated, pseudo_count
        )
        outcome["reward"] += (reward - outcome["reward"]) * pseudo_count / outcome["count"]
    return agent


def with_room(agent: Agent, outcomes: int) -> Agent:
    """An agent whose model can take so many new outcomes, since compiled code cannot grow it."""
    used = agent.clock["modelled_outcomes"]
    if used + outcomes <= len(agent.model_outcomes):
        return agent
    larger = np.zeros(2 * (used + outcomes), MODELLED_OUTCOME)
    larger[:used] = agent.model_outcomes[:used]
    return agent._replace(model_outcomes=larger)


@compiled
def _count(
    agent: Agent, state: int, action: int, next_state: int, terminated: bool, count: float
) -> Any:
    """Add to an outcome's count, and give the outcome."""
    clock, pair, outcomes = agent.clock, agent.model[state, action], agent.model_outcomes
    if pair["latest"] < 0:
        agent.model_pairs[clock["modelled_pairs"]] = state * agent.model.shape[1] + action
        clock["modelled_pairs"] += 1
    index = pair["latest"]
    while index >= 0 and (
        outcomes[index]["next_state"] != next_state or outcomes[index]["terminated"] != terminated
    ):
        index = outcomes[index]["earlier"]
    if index < 0:
        index = clock["modelled_outcomes"]
        clock["modelled_outcomes"] += 1
        outcomes[index]["next_state"], outcomes[index]["terminated"] = next_state, terminated
        outcomes[index]["earlier"], pair["latest"] = pair["latest"], index
    pair["count"] += count
    outcomes[index]["count"] += count
    return outcomes[index]
