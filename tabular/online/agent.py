"""All that a learner knows, as arrays that compiled code can change in place."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dqn.schedules import SCHEDULES
from tabular.config import (
    METHODS,
    Config,
    CountSchedule,
    epsilon_of,
    learns_q,
    option,
    risk_of,
    samples_importance,
    sampling_of,
    step_size_of,
)
from tabular.tables import Tables

BY_VISITS, BY_STEPS, BY_EPISODES = range(3)
INDEX = np.uint32  # unsigned, so that compiled code need not allow for negative indices

TRANSITION = np.dtype(
    [
        ("state", INDEX),
        ("action", INDEX),
        ("reward", np.float64),
        ("next_state", INDEX),
        ("terminated", np.bool_),
        ("truncated", np.bool_),
        ("action_prob", np.float64),  # b(a | s), filled in only where it is needed
    ],
    align=True,
)
CLOCK = np.dtype(
    [
        ("steps", np.int64),
        ("episodes", np.int64),
        ("truncated_episodes", np.int64),
        ("updates", np.int64),
        ("diverged", np.int64),
        ("episode_start", np.int64),  # the step at which this episode began
        ("episode_return", np.float64),
        ("total_return", np.float64),  # of the episodes that have ended
        ("total_reward_size", np.float64),  # the sum of |R| over all steps
        ("state", INDEX),  # where the agent stands, and what it will do there
        ("action", INDEX),
        ("action_prob", np.float64),
        ("traces", np.int64),  # how many entries of Agent.traces are in use; likewise below
        ("modelled_pairs", np.int64),
        ("modelled_outcomes", np.int64),
    ]
)
TRACE = np.dtype([("state", INDEX), ("action", INDEX), ("z", np.float64), ("alpha", np.float64)])
MODELLED_PAIR = np.dtype([("latest", np.int64), ("count", np.float64)])
MODELLED_OUTCOME = np.dtype(
    [
        ("next_state", INDEX),
        ("terminated", np.int64),
        ("reward", np.float64),  # the mean of those seen; the prior's until one is
        ("seen", np.int64),
        ("count", np.float64),  # seen, plus the prior's pseudo-count
        ("earlier", np.int64),  # the pair's previous outcome in the list, or -1
    ]
)


class Decay(NamedTuple):
    """A schedule of `dqn.schedules`, and the count that it runs on."""

    kind: int
    start: float
    end: float
    c: float
    by: int


class Options(NamedTuple):
    gamma: float
    epsilon: Decay
    risk: float
    total_steps: int  # that are planned
    total_episodes: float  # likewise, or infinity
    step_size: Decay
    n_step: int
    trace_decay: float
    planning_steps: int
    improve_every_episodes: int  # or 0
    improves_at_once: bool
    learns_q: bool
    control: bool
    follows_table: bool  # acts by Agent.behaviour rather than epsilon-greedily
    keeps_action_prob: bool
    every_visit: bool
    discards_truncated: bool
    off_policy: bool
    weighted: bool
    clipped: bool
    replacing_traces: bool


class Agent(NamedTuple):
    """Tables that a method does not use are empty."""

    options: Options
    clock: Any  # one CLOCK
    rng: np.ndarray
    values: np.ndarray  # Q as (S, A), or V as (S, 1). -inf marks an action that is not allowed.
    visits: np.ndarray  # how often each value was updated; with weighted sampling, the weights
    state_visits: np.ndarray  # (S,) N(s), for epsilon
    greedy: np.ndarray  # each state's best actions, as of the last policy improvement,
    greedy_count: np.ndarray  # and how many it has
    behaviour: np.ndarray  # (S, A) b(a | s), where a table chooses the actions
    target: np.ndarray  # (S, A) pi(a | s), in prediction
    history: np.ndarray  # the latest TRANSITIONs, in a ring whose length is a power of two
    first_visit: np.ndarray  # Monte Carlo: the step of each entry's first visit in the episode
    traces: np.ndarray  # the TRACEs that have not yet faded
    twin_values: np.ndarray  # (2, S, A) double Q-learning's two tables, and their visits
    twin_visits: np.ndarray
    model: np.ndarray  # (S, A) Dyna's MODELLED_PAIRs
    model_pairs: np.ndarray  # the pairs that the model knows, as s * A + a
    model_outcomes: np.ndarray

    def tables(self) -> Tables:
        """A copy of what is learned so far."""
        values, visits = self.values.copy(), self.visits.copy()
        if not self.options.learns_q:
            values, visits = values[:, 0], visits[:, 0]
        return Tables.of(values, None if self.options.control else self.target.copy(), visits)


def new_agent(
    config: Config,
    gamma: float,
    total_steps: int,
    seed: int,
    values: np.ndarray,
    behaviour: np.ndarray | None,
    target: np.ndarray | None,
    history: np.ndarray,
) -> Agent:
    """An agent that has not yet acted, and that starts from `values`."""
    reads, get = METHODS[config.method].options, partial(option, config)
    # Under a behaviour policy, the greedy one matters only as Monte Carlo's target.
    improves = target is None and (behaviour is None or samples_importance(config))
    period = int(config.improve_every_episodes or 0) if improves else 0
    options = Options(
        gamma=float(gamma),
        epsilon=decay_of(epsilon_of(config), total_steps),
        risk=risk_of(config),
        total_steps=total_steps,
        total_episodes=float(config.episodes or np.inf),
        step_size=decay_of(step_size_of(config), total_steps),
        n_step=int(get("n_step")),
        trace_decay=float(get("trace_decay")),
        planning_steps=int(get("planning_steps")),
        improve_every_episodes=period,
        improves_at_once=target is None and not period,
        learns_q=learns_q(config),
        control=target is None,
        follows_table=behaviour is not None,
        keeps_action_prob=bool(config.record) or samples_importance(config),
        every_visit=get("visits") == "every",
        discards_truncated=get("truncated_episodes") == "discard",
        off_policy=samples_importance(config),
        weighted=sampling_of(config) == "weighted",
        clipped=sampling_of(config) == "clipped",
        replacing_traces=get("traces") == "replacing",
    )
    monte_carlo, dyna = "visits" in reads, "planning_steps" in reads
    twins = 2 if config.method == "double_q_learning" else 0
    best = values == values.max(axis=1, keepdims=True)
    nothing = (0, 0)
    model = np.zeros(values.shape if dyna else nothing, MODELLED_PAIR)
    model["latest"] = -1
    return Agent(
        options=options,
        clock=np.zeros(1, CLOCK)[0],
        rng=random_state(seed, stream=0),
        values=values,
        visits=np.zeros(values.shape),
        state_visits=np.zeros(len(values)),
        greedy=np.argsort(~best, axis=1, kind="stable").astype(INDEX),
        greedy_count=best.sum(axis=1).astype(INDEX),
        behaviour=np.zeros(nothing) if behaviour is None else behaviour,
        target=np.zeros(nothing) if target is None else target,
        history=history,
        first_visit=np.zeros(values.shape if monte_carlo else nothing, np.int64),
        traces=np.zeros(values.size if "traces" in reads else 0, TRACE),
        twin_values=np.repeat(values[None], twins, axis=0),
        twin_visits=np.zeros((twins, *values.shape)),
        model=model,
        model_pairs=np.zeros(model.size, np.int64),
        model_outcomes=np.zeros(0, MODELLED_OUTCOME),
    )


def new_history(at_least: int) -> np.ndarray:
    return np.zeros(1 << int(at_least - 1).bit_length(), TRANSITION)


def random_state(seed: int, stream: int) -> np.ndarray:
    return np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)


def decay_of(schedule: CountSchedule, total_steps: int) -> Decay:
    by = BY_STEPS if schedule.decay_episodes is None else BY_EPISODES
    return Decay(
        SCHEDULES.index(schedule.schedule),
        float(schedule.start),
        float(schedule.end),
        float(schedule.decay_visits or schedule.scale(total_steps)),
        by if schedule.decay_visits is None else BY_VISITS,
    )
