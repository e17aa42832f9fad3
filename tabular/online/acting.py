"""How an agent chooses actions: epsilon-greedily, or by a table of probabilities."""

import numpy as np

from dqn.schedules import schedule_value
from tabular.online.agent import BY_STEPS, BY_VISITS, Agent, Decay
from tabular.online.jit import below, compiled, uniform

compiled(schedule_value)

BOLD_SHARE = 0.8  # of a run, in which `risk` applies in full


@compiled
def choose_action(agent: Agent, state: int) -> int:
    if agent.options.follows_table:
        return draw(agent.behaviour, state, agent.rng)
    chance = uniform(agent.rng)
    if chance < epsilon(agent, state):
        action = below(agent.rng, agent.values.shape[1])
        while agent.values[state, action] == -np.inf:
            action = below(agent.rng, agent.values.shape[1])
        if chance < affordable(agent, state, action):
            return action
    # A draw among all the best actions: always taking the first would never try the others.
    return agent.greedy[state, below(agent.rng, agent.greedy_count[state])]


@compiled
def affordable(agent: Agent, state: int, action: int) -> float:
    """With `risk`, the most that epsilon may be for this action: the stake over its cost.

    An on-policy method learns the cost of its own exploring. Were all actions tried alike, the
    states beside a cliff would look bad, and then be visited too seldom ever to look better.
    Here exploring costs about the same in every state, so it favours no route over another.
    """
    if not agent.options.risk or not agent.clock["total_reward_size"]:
        return 1.0
    cost = agent.values[state, agent.greedy[state, 0]] - agent.values[state, action]
    if cost <= 0:
        return 1.0
    # Both tend to 0, and the second has a divergent sum: the policy is GLIE.
    return max(stake(agent) / cost, 1 / (1 + agent.state_visits[state]))


@compiled
def stake(agent: Agent) -> float:
    """`risk` times the mean size of a reward, over the share of the run that is done."""
    options, clock = agent.options, agent.clock
    progress = max(clock["steps"] / options.total_steps, clock["episodes"] / options.total_episodes)
    typical_reward = clock["total_reward_size"] / clock["steps"]
    full = options.risk * typical_reward / progress
    if progress < BOLD_SHARE:
        return full
    # The values now shed the cost of exploring, and rise. Were the stake to fall gradually, the
    # action that rose first would win. So it drops to 0, and then returns a little for near ties.
    return full * min(0.1, (progress - BOLD_SHARE) / 2)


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
    explore, allowed, explored = epsilon(agent, state), 0, 0.0
    for other in range(agent.values.shape[1]):
        if agent.values[state, other] != -np.inf:
            allowed += 1
            explored += min(explore, affordable(agent, state, other))
    at_random = min(explore, affordable(agent, state, action)) / allowed
    return at_random + (1 - explored / allowed) * greedy_probability(agent, state, action)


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
