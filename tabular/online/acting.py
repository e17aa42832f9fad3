"""How an agent chooses actions: epsilon-greedily, or by a table of probabilities."""

import numpy as np

from dqn.schedules import schedule_value
from tabular.online.agent import BY_STEPS, BY_VISITS, Agent, Decay
from tabular.online.jit import below, compiled, uniform

compiled(schedule_value)


@compiled
def choose_action(agent: Agent, state: int) -> int:
    if agent.options.follows_table:
        return draw(agent.behaviour, state, agent.rng)
    if uniform(agent.rng) >= epsilon(agent, state):
        # A draw among all the best actions: always taking the first would never try the others.
        return agent.greedy[state, below(agent.rng, agent.greedy_count[state])]
    while True:
        action = below(agent.rng, agent.values.shape[1])
        if agent.values[state, action] != -np.inf:
            return action


@compiled
def improve(agent: Agent, state: int) -> None:
    """Policy improvement: list the actions that are now the best in `state`."""
    best, count = best_value(agent.values, state), 0
    for action in range(agent.values.shape[1]):
        agent.greedy[state, count] = action
        count += agent.values[state, action] == best  # quicker than a branch, which is a guess
    agent.greedy_count[state] = count


@compiled
def action_probability(agent: Agent, state: int, action: int) -> float:
    """The chance that `choose_action` gives `action`."""
    if agent.options.follows_table:
        return agent.behaviour[state, action]
    if agent.values[state, action] == -np.inf:
        return 0.0
    allowed = 0
    for other in range(agent.values.shape[1]):
        allowed += agent.values[state, other] != -np.inf
    explore = epsilon(agent, state)
    return explore / allowed + (1 - explore) * greedy_probability(agent, state, action)


@compiled
def greedy_probability(agent: Agent, state: int, action: int) -> float:
    listed = 0
    for index in range(agent.greedy_count[state]):
        listed += agent.greedy[state, index] == action
    return listed / agent.greedy_count[state]


@compiled
def greedy_value(agent: Agent, state: int) -> float:
    """max_a Q(s, a), without a search where the list of best actions is always up to date."""
    if agent.options.improves_at_once:
        return agent.values[state, agent.greedy[state, 0]]
    return best_value(agent.values, state)


@compiled
def best_value(q: np.ndarray, state: int) -> float:
    best = q[state, 0]
    for action in range(1, q.shape[1]):
        best = max(best, q[state, action])
    return best


@compiled
def draw(policy: np.ndarray, state: int, rng: np.ndarray) -> int:
    left = uniform(rng)
    chosen = 0
    for action in range(policy.shape[1]):
        if left >= 0 and policy[state, action] > 0:
            chosen = action
        left -= policy[state, action]
    return chosen


@compiled
def epsilon(agent: Agent, state: int) -> float:
    return scheduled(agent, agent.options.epsilon, agent.state_visits[state])


@compiled
def scheduled(agent: Agent, decay: Decay, visits: float) -> float:
    if decay.by == BY_VISITS:
        k = visits
    else:
        k = agent.clock["steps"] if decay.by == BY_STEPS else agent.clock["episodes"]
    return schedule_value(decay.kind, decay.start, decay.end, decay.c, k)
