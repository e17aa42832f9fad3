"""The one loop of every method: act, remember, learn."""

import functools
from collections.abc import Callable

import numpy as np

from tabular.online.acting import action_probability, choose_action, draw, improve
from tabular.online.agent import Agent
from tabular.online.jit import compiled, entry_point
from tabular.online.rules import Rule, Transition, at
from tabular.online.world import World, failed, reset, step


@functools.cache
def interaction_loop(learn: Rule) -> Callable[[Agent, World, int, int], None]:
    """The loop, compiled with the rule `learn` inside it."""

    def interact(agent: Agent, world: World, last_step: int, last_episode: int) -> None:
        clock = agent.clock
        while clock["steps"] < last_step and clock["episodes"] < last_episode:
            if clock["steps"] == clock["episode_start"]:
                state = reset(world)
                if failed(world):
                    return
                decide(agent, state)

            next_state, reward, terminated, truncated = step(world, clock["action"])
            if failed(world):
                return
            out_of_time = clock["steps"] + 1 - clock["episode_start"] >= world.time_limit
            last = remember(agent, reward, next_state, terminated, truncated or out_of_time)
            if not terminated:
                decide(agent, next_state)  # before learning, since SARSA's target needs A'

            learn(agent, last)
            if terminated or last["truncated"]:
                end_episode(agent, terminated)

    return entry_point(interact, learn.__name__)


@functools.cache
def replay_loop(learn: Rule) -> Callable[[Agent, int], None]:
    """The same rule over the episodes that `agent.history` already holds."""

    def replay(agent: Agent, last_step: int) -> None:
        while agent.clock["steps"] < last_step:
            transition = at(agent, agent.clock["steps"])
            agent.clock["steps"] += 1
            learn(agent, transition)
            if transition["terminated"] or transition["truncated"]:
                end_episode(agent, transition["terminated"])

    return entry_point(replay, learn.__name__)


@functools.cache
def playing_loop() -> Callable[[np.ndarray, World, int], float]:
    """The mean undiscounted return of a policy over so many episodes, with no learning."""

    def play(policy: np.ndarray, world: World, episodes: int) -> float:
        total = 0.0
        for _ in range(episodes):
            state = reset(world)
            for _ in range(world.time_limit):
                state, reward, terminated, _ = step(world, draw(policy, state, world.rng))
                total += reward
                if terminated:
                    break
        return total / episodes

    return entry_point(play, "model")


@compiled
def decide(agent: Agent, state: int) -> None:
    clock = agent.clock
    clock["state"], clock["action"] = state, choose_action(agent, state)
    if agent.options.keeps_action_prob:
        clock["action_prob"] = action_probability(agent, state, clock["action"])


@compiled
def remember(
    agent: Agent, reward: float, next_state: int, terminated: bool, cut: bool
) -> Transition:
    clock = agent.clock
    transition = at(agent, clock["steps"])
    transition["state"], transition["action"] = clock["state"], clock["action"]
    transition["action_prob"] = clock["action_prob"]
    transition["reward"], transition["next_state"] = reward, next_state
    transition["terminated"], transition["truncated"] = terminated, cut and not terminated
    agent.state_visits[clock["state"]] += 1
    clock["steps"] += 1
    clock["episode_return"] += reward
    clock["total_reward_size"] += abs(reward)
    return transition


@compiled
def end_episode(agent: Agent, terminated: bool) -> None:
    clock, period = agent.clock, agent.options.improve_every_episodes
    clock["episodes"] += 1
    clock["truncated_episodes"] += not terminated
    clock["total_return"] += clock["episode_return"]
    clock["episode_start"], clock["episode_return"] = clock["steps"], 0.0
    if period and clock["episodes"] % period == 0:
        for state in range(agent.values.shape[0]):
            improve(agent, state)
