"""One seed of a method that learns from experience, to be run a little or a lot at a time."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dqn.common.errors import UserError, require
from tabular import files
from tabular.applied import all_applied
from tabular.config import (
    MAX_EPISODE_STEPS,
    MC_CONTROL_EPISODE_STEPS,
    METHODS,
    STEPS_IN_A_REAL_ENV,
    Config,
    config_from,
    epsilon_of,
    learns_q,
    option,
)
from tabular.mdp import MDP
from tabular.online import dyna_model, rules
from tabular.online.acting import improve, scheduled, stake
from tabular.online.agent import decay_of, new_agent, new_history
from tabular.online.loop import interaction_loop
from tabular.online.world import RealEnvironment, model_world
from tabular.policies import as_policy, normalised, require_coverage
from tabular.problems.problem import Problem, problem_from
from tabular.tables import Tables, given_table

NEVER = 2**62
STRETCH = 2**16  # the steps of one compiled call, after which Python sees to Ctrl-C and the like


class Learner:
    """`Learner("Taxi-v4", "sarsa", n_step=3).run(steps=100_000).Q`, with the command's keys."""

    def __init__(self, env: Any, method: str | Config = "q_learning", **settings: Any) -> None:
        if isinstance(method, Config):  # A run's, which has more settings to apply.
            self.config = method
            self._set_up(env, method)
        else:
            self.config = config_from(method=method, **settings)
            with all_applied(self.config) as config:
                self._set_up(env, config)

    def _set_up(self, env: Any, config: Config) -> None:
        require(
            config.method in rules.RULES and config.dataset is None,
            "a Learner learns from an environment: use tabular.fit for exact and offline methods",
        )
        self.problem = problem = problem_from(env, config)
        self.gamma = config.discount(problem.gamma)
        self.planned_steps = planned_steps(config, problem)
        # With record=true, this is given each stretch of transitions.
        self.recorded: list[np.ndarray] = []
        self.on_transitions: Callable[[np.ndarray], None] = self.recorded.append

        rule = (
            rules.expected_sarsa
            if learns_q(config) and option(config, "expected")
            else rules.RULES[config.method]
        )
        self._interact = interaction_loop(rule)
        time_limit, memory = problem.time_limit or NEVER, option(config, "n_step")
        if rule is rules.monte_carlo:
            usual = MAX_EPISODE_STEPS if config.method == "mc" else MC_CONTROL_EPISODE_STEPS
            time_limit = memory = min(problem.time_limit or usual, MAX_EPISODE_STEPS)
        history = new_history(max(memory, STRETCH if config.record else 1))
        values = _initial_values(config, problem)
        policies = _policies(config, problem)
        self._agent = new_agent(
            config, self.gamma, self.planned_steps, config.seed, values, *policies, history
        )
        if option(config, "prior_model") is not None:
            prior = _prior_model(config.prior_model, problem)
            self._agent = dyna_model.with_prior(self._agent, prior, config.prior_count)

        self._real = None
        if problem.samples_model and problem.model is not None:
            self._world = model_world(problem.model, time_limit, config.seed)
        else:
            self._real = RealEnvironment(problem, time_limit, int(config.seed), self._forbid)
            self._world = self._real.world

    def run(self, steps: int | None = None, episodes: int | None = None) -> "Learner":
        """Go on for so many more steps or episodes, whichever end first; else, as configured."""
        if steps is None and episodes is None:
            last_step, last_episode = self.planned_steps, self.config.episodes or NEVER
        else:
            self._explore_without_a_plan()
            last_step = self.steps + int(self.planned_steps if steps is None else steps)
            last_episode = NEVER if episodes is None else self.episodes + int(episodes)
        while (begin := self.steps) < last_step and self.episodes < last_episode:
            if self.config.method == "dyna_q":
                self._agent = dyna_model.with_room(self._agent, STRETCH)
            self._interact(self._agent, self._world, min(begin + STRETCH, last_step), last_episode)
            if self.config.record:
                self.on_transitions(self._agent.history.take(range(begin, self.steps), mode="wrap"))
            if self._real is not None:
                self._real.raise_any_error(self._where())
            if self._agent.clock["diverged"]:
                raise UserError(f"{self._where()}: the values have diverged: lower the step size")
        return self

    @property
    def steps(self) -> int:
        return int(self._agent.clock["steps"])

    @property
    def episodes(self) -> int:
        """Those that have ended."""
        return int(self._agent.clock["episodes"])

    @property
    def clock(self) -> dict[str, Any]:
        """The counters of `agent.CLOCK`, such as `updates` and `total_return`."""
        return dict(zip(self._agent.clock.dtype.names, self._agent.clock.item(), strict=True))

    @property
    def tables(self) -> Tables:
        """A copy of what is learned so far, with one axis for the states."""
        return self._agent.tables()

    @property
    def V(self) -> np.ndarray:
        return self.tables.shaped(self.problem.states.shape).V

    @property
    def Q(self) -> np.ndarray | None:
        return self.tables.shaped(self.problem.states.shape).Q

    def schedules(self) -> dict[str, float]:
        """Epsilon and the step size now, averaged over the visits so far, and any stake."""
        agent, now = self._agent, {}
        # Each of double Q-learning's tables counts its own updates.
        counts = {"step_size": agent.twin_visits if agent.twin_visits.size else agent.visits}
        if not agent.options.follows_table:
            counts["epsilon"] = agent.state_visits
        for name, visits in counts.items():
            seen, repeats = np.unique(visits[visits > 0], return_counts=True)
            if len(seen):
                sizes = [scheduled(agent, getattr(agent.options, name), count) for count in seen]
                now[name] = float(np.average(sizes, weights=seen * repeats))
        if agent.options.risk and self.steps:
            now["stake"] = float(stake(agent))
        return now

    def close(self) -> None:
        if self._real is not None:
            self._real.env.close()

    def _explore_without_a_plan(self) -> None:
        """The default risk is spread over the run's length. Where none is known, epsilon decays."""
        config, options = self.config, self._agent.options
        if options.risk and not (self.steps or config.steps or config.episodes or config.risk):
            # Not `replace`, which would read every setting and so pass each as applied.
            without_risk = Config(**{**vars(config), "risk": 0.0})
            epsilon = decay_of(epsilon_of(without_risk), self.planned_steps)
            self._agent = self._agent._replace(options=options._replace(risk=0.0, epsilon=epsilon))

    def _forbid(self, state: int, actions: np.ndarray) -> None:
        agent = self._agent
        if agent.options.learns_q:
            for table in (agent.values, *agent.twin_values):
                table[state, actions] = -np.inf
            improve(agent, state)
        for policy in (agent.behaviour, agent.target):
            if policy.size:
                policy[state] = normalised(policy[state] * ~actions)
                require(policy[state].any(), f"the policy takes only masked actions in {state}")

    def _where(self) -> str:
        return f"seed {self.config.seed}, step {self.steps:,}"


def planned_steps(config: Config, problem: Problem) -> int:
    if config.steps is not None:
        return int(config.steps)
    usual = METHODS[config.method].steps if problem.samples_model else STEPS_IN_A_REAL_ENV
    # Counting episodes, steps are only a guard against an episode that never ends.
    return usual if config.episodes is None else max(usual, 1000 * int(config.episodes))


def _policies(config: Config, problem: Problem) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The behaviour and target policies. None is epsilon-greedy and greedy."""

    def table(key: str) -> np.ndarray:
        given = given_table(getattr(config, key), "policy")
        return as_policy(given, problem.allowed, key, problem.acted_in)

    target = table("policy") if METHODS[config.method].kind == "prediction" else None
    if option(config, "behaviour") is None:
        return target, target
    behaviour = table("behaviour")
    # Any action may become the greedy one.
    may_take = problem.allowed if target is None else target
    require_coverage(behaviour, may_take * problem.acted_in[:, None])
    return behaviour, target


def _initial_values(config: Config, problem: Problem) -> np.ndarray:
    allowed, name = problem.allowed, "Q"
    if not learns_q(config):
        allowed, name = np.ones((len(allowed), 1), bool), "V"
    if config.initial_values is None:
        return np.where(allowed, 0.0, -np.inf)
    given = np.asarray(given_table(config.initial_values, name))
    shape = problem.states.shape + ((problem.actions.size,) if name == "Q" else ())
    flat_shape = allowed.shape if name == "Q" else allowed.shape[:1]
    require(
        given.dtype.kind in "iuf" and given.shape in ((), shape, flat_shape),
        f"initial_values must be a number, or {name} in the shape {shape}, not {given.shape}",
    )
    require((given < np.inf).all(), "initial_values must be finite")
    values = given.astype(float).reshape(allowed.shape if given.ndim else ())
    if problem.model is not None:  # Nothing updates a terminal state, so it must start at 0.
        outcomes = problem.model.outcomes
        ends = np.isin(range(len(allowed)), outcomes["next_state"][outcomes["terminated"]])
        values = np.where((ends & ~problem.acted_in)[:, None], 0.0, values)
    # An offline run's -inf says that its data lacked the action, not that it is illegal here.
    return np.where(allowed, np.where(values == -np.inf, 0.0, values), -np.inf)


def _prior_model(given: Any, problem: Problem) -> MDP:
    """From an MDP, its .npz file, or just P[s, a, s'], in which case rewards start at 0."""
    if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() != ".npy":
        given = files.read_mdp(Path(given))
    if not isinstance(given, MDP):
        chances = np.asarray(given_table(given, "P"))
        given = MDP.from_arrays(chances, np.zeros(chances.shape[:2]))
    sizes = (given.n_observations, given.n_actions)
    require(
        sizes == problem.allowed.shape,
        f"prior_model has {sizes} states and actions, and the environment {problem.allowed.shape}",
    )
    return given
