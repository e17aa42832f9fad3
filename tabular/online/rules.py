"""The update rules, each beside its equation. Section numbers are Sutton and Barto's (2018).

The loop calls a rule once a step, with the `last` transition; earlier ones are in `agent.history`.
V is kept as a Q table of one column, so that one rule learns either.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tabular.online import dyna_model
from tabular.online.acting import (
    action_probability,
    best_value,
    greedy_probability,
    greedy_value,
    improve,
    scheduled,
)
from tabular.online.agent import INDEX, Agent
from tabular.online.jit import below, compiled

Transition = Any  # one agent.TRANSITION
Rule = Callable[[Agent, Transition], None]

FADED = 1e-8  # a smaller eligibility trace is dropped, so that a step need not visit every state
DIVERGED = 1e200  # stopping short of infinity keeps -inf for the actions that are not allowed

# Temporal differences


@compiled
def sarsa(agent: Agent, last: Transition) -> None:
    """Q(S, A) += alpha [R + gamma Q(S', A') - Q(S, A)] (6.4). For V, this is TD (6.1)."""
    next_action = column(agent, agent.clock["action"])
    n_step_update(agent, last, agent.values[last["next_state"], next_action])


@compiled
def expected_sarsa(agent: Agent, last: Transition) -> None:
    """Q(S, A) += alpha [R + gamma sum_a pi(a | S') Q(S', a) - Q(S, A)] (6.6)."""
    n_step_update(agent, last, expected_value(agent, last["next_state"]))


@compiled
def q_learning(agent: Agent, last: Transition) -> None:
    """Q(S, A) += alpha [R + gamma max_a Q(S', a) - Q(S, A)] (6.5).

    With n > 1, nothing corrects for exploratory actions among the n steps.
    """
    n_step_update(agent, last, greedy_value(agent, last["next_state"]))


@compiled
def n_step_update(agent: Agent, last: Transition, next_value: float) -> None:
    """Move the value of n steps ago to G = R_1 + ... + gamma^(n-1) R_n + gamma^n next_value (7.1).

    When the episode ends, the steps since then are updated too, on the rewards that they have.
    """
    ended = last["terminated"] or last["truncated"]
    target = 0.0 if last["terminated"] else next_value
    t, step = agent.clock["steps"] - 1, last
    due = agent.clock["steps"] - agent.options.n_step
    while True:
        target = step["reward"] + agent.options.gamma * target
        if t == due or ended:
            move_towards(agent, step["state"], step["action"], target, 1.0)
        if t == due or t == agent.clock["episode_start"]:
            return
        t -= 1
        step = at(agent, t)


# Monte Carlo


@compiled
def monte_carlo(agent: Agent, last: Transition) -> None:
    """Move each value towards the return G_t that followed it, once the episode is over (5.1).

    Off-policy, G_t has the weight rho = prod_k pi(A_k | S_k) / b(A_k | S_k) (5.5). The product
    starts at k = t for V(S_t), and at t + 1 for Q(S_t, A_t), whose own action is given.
    """
    options, first, end = agent.options, agent.clock["episode_start"], agent.clock["steps"]
    if not (last["terminated"] or (last["truncated"] and not options.discards_truncated)):
        return
    for t in range(end - 1, first - 1, -1):  # backwards, so that the earliest is written last
        agent.first_visit[at(agent, t)["state"], column(agent, at(agent, t)["action"])] = t

    # A truncated episode has more to come, for which the current estimate stands in.
    G = 0.0 if last["terminated"] else expected_value(agent, last["next_state"])
    rho = 1.0
    for t in range(end - 1, first - 1, -1):
        step = at(agent, t)
        state, action = step["state"], step["action"]
        G = step["reward"] + options.gamma * G
        if options.clipped:
            G = clipped_update(agent, t, G)
            continue
        if options.off_policy and not options.learns_q:
            rho *= target_probability(agent, state, action) / step["action_prob"]
        if options.every_visit or agent.first_visit[state, column(agent, action)] == t:
            if not options.weighted:
                move_towards(agent, state, action, rho * G, 1.0)  # sum rho G / N
            elif rho > 0:
                move_towards(agent, state, action, G, rho)  # sum rho G / sum rho
        if options.off_policy and options.learns_q:
            rho *= target_probability(agent, state, action) / step["action_prob"]


@compiled
def clipped_update(agent: Agent, t: int, G: float) -> float:
    """Move Q(S, A) towards G, and pass back V(S) + min(1, rho) [G - Q(S, A)] in place of G.

    That is the return with a control variate (7.4), whose ratio is clipped as in Retrace (Munos et
    al. 2016). After an exploratory action the estimate stands in, so no step is thrown away.
    """
    step = at(agent, t)
    state, action = step["state"], step["action"]
    rho = min(1.0, target_probability(agent, state, action) / step["action_prob"])
    passed_back = expected_value(agent, state) + rho * (G - agent.values[state, action])
    if agent.options.every_visit or agent.first_visit[state, action] == t:
        move_towards(agent, state, action, G, 1.0)
    return passed_back


# Eligibility traces


@compiled
def sarsa_lambda(agent: Agent, last: Transition) -> None:
    """z(S, A) += 1; then, for every pair, Q += alpha delta z and z *= gamma lambda (12.7).

    delta is the one-step error R + gamma Q(S', A') - Q(S, A). For V, this is TD(lambda) (12.2).
    """
    options, clock, traces = agent.options, agent.clock, agent.traces
    state, action = last["state"], column(agent, last["action"])
    delta = last["reward"] - agent.values[state, action]
    if not last["terminated"]:
        delta += options.gamma * agent.values[last["next_state"], column(agent, clock["action"])]

    own = 0
    while own < clock["traces"] and (traces[own]["state"], traces[own]["action"]) != (
        state,
        action,
    ):
        own += 1
    if own == clock["traces"]:
        traces[own]["state"], traces[own]["action"], traces[own]["z"] = state, action, 0.0
        clock["traces"] += 1
    traces[own]["z"] = 1.0 if options.replacing_traces else traces[own]["z"] + 1
    traces[own]["alpha"] = count_visit(agent, agent.visits, state, action, 1.0)

    for index in range(clock["traces"] - 1, -1, -1):
        trace = traces[index]
        change(agent, trace["state"], trace["action"], trace["alpha"] * delta * trace["z"])
        trace["z"] *= options.gamma * options.trace_decay
        if trace["z"] < FADED or last["terminated"] or last["truncated"]:
            clock["traces"] -= 1
            traces[index] = traces[clock["traces"]]


# Two tables, and planning


@compiled
def double_q_learning(agent: Agent, last: Transition) -> None:
    """Q1(S, A) += alpha [R + gamma Q2(S', argmax_a Q1(S', a)) - Q1(S, A)] (6.7).

    A coin says which table is Q1. The agent acts on their mean.
    """
    state, action, next_state = last["state"], last["action"], last["next_state"]
    coin = below(agent.rng, 2)
    q1, q2 = agent.twin_values[coin], agent.twin_values[1 - coin]
    target = last["reward"]
    if not last["terminated"]:
        best, total, ties = best_value(q1, next_state), 0.0, 0
        for next_action in range(q1.shape[1]):
            if q1[next_state, next_action] == best:
                total, ties = total + q2[next_state, next_action], ties + 1
        target += agent.options.gamma * total / ties
    alpha = count_visit(agent, agent.twin_visits[coin], state, action, 1.0)
    q1[state, action] += alpha * (target - q1[state, action])
    mean = (q1[state, action] + q2[state, action]) / 2
    change(agent, state, action, mean - agent.values[state, action])
    agent.visits[state, action] += 1


@compiled
def dyna_q(agent: Agent, last: Transition) -> None:
    """Q-learning on the real step, and then on steps drawn from a model of all so far (8.2)."""
    q_learning(agent, last)
    dyna_model.observe(agent, last)
    for _ in range(agent.options.planning_steps):
        state, action = dyna_model.known_pair(agent)
        outcome = dyna_model.imagine(agent, state, action)
        target = outcome["reward"]
        if not outcome["terminated"]:
            target += agent.options.gamma * greedy_value(agent, outcome["next_state"])
        move_towards(agent, state, action, target, 1.0)


# What the rules share


@compiled
def expected_value(agent: Agent, state: int) -> float:
    """V(s), or sum_a pi(a | s) Q(s, a)."""
    if not agent.options.learns_q:
        return agent.values[state, 0]
    total = 0.0
    for action in range(agent.values.shape[1]):
        if agent.values[state, action] != -np.inf:
            total += target_probability(agent, state, action) * agent.values[state, action]
    return total


@compiled
def target_probability(agent: Agent, state: int, action: int) -> float:
    """pi(a | s) for the policy whose values are learned."""
    if not agent.options.off_policy:
        return action_probability(agent, state, action)
    if agent.options.control:
        return greedy_probability(agent, state, action)
    return agent.target[state, action]


@compiled
def move_towards(agent: Agent, state: int, action: int, target: float, weight: float) -> None:
    """estimate += alpha (target - estimate)."""
    action = column(agent, action)
    alpha = count_visit(agent, agent.visits, state, action, weight)
    change(agent, state, action, alpha * (target - agent.values[state, action]))


@compiled
def change(agent: Agent, state: int, action: int, amount: float) -> None:
    """Every change to a value comes through here, so that the greedy policy keeps up."""
    value = agent.values[state, action] + amount
    if value == agent.values[state, action]:  # settled, so the policy has nothing to catch up on
        return
    if not abs(value) < DIVERGED:
        agent.clock["diverged"] = True
        return
    agent.values[state, action] = value
    if agent.options.improves_at_once:
        improve(agent, state)


@compiled
def count_visit(agent: Agent, visits: np.ndarray, state: int, action: int, weight: float) -> float:
    """Count a visit, and give its step size.

    The past counts for as many visits as its weight is of this one's. With c = 1 that makes
    alpha = weight / (sum of weights), the running form of a weighted mean (5.6).
    """
    past = visits[state, action]
    visits[state, action] = past + weight
    agent.clock["updates"] += 1
    return scheduled(agent, agent.options.step_size, past / weight)


@compiled
def column(agent: Agent, action: int) -> Any:
    return INDEX(action if agent.options.learns_q else 0)


@compiled
def at(agent: Agent, t: int) -> Transition:
    """The transition of step t."""
    return agent.history[INDEX(t & (len(agent.history) - 1))]


# Prediction is control's rule under a policy that stays as it is given.
RULES: dict[str, Rule] = {
    "mc": monte_carlo,
    "td": sarsa,
    "td_lambda": sarsa_lambda,
    "mc_control": monte_carlo,
    "off_policy_mc_control": monte_carlo,
    "sarsa": sarsa,
    "expected_sarsa": expected_sarsa,
    "q_learning": q_learning,
    "sarsa_lambda": sarsa_lambda,
    "double_q_learning": double_q_learning,
    "dyna_q": dyna_q,
}
