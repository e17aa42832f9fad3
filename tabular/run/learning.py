"""One seed's learning from experience, with its curves."""

import contextlib
import math
import sys
import time
from dataclasses import dataclass, replace
from typing import Any

from dqn.common.errors import require
from dqn.common.events import EventLog
from dqn.common.runs import atomic_write
from dqn.envs import restore
from tabular.config import is_monte_carlo
from tabular.offline.csv_format import Recorder
from tabular.online.learner import Learner
from tabular.online.loop import playing_loop
from tabular.online.world import model_world
from tabular.run.parallel import Report
from tabular.scoring import FINAL_STREAM, Evaluation, Oracle, completed, play
from tabular.tables import TABLES_FILE, Tables

EPISODES_FILE = "episodes.csv"


@dataclass(frozen=True)
class Curves:
    points: int
    evaluation: Evaluation
    oracle: Oracle | None


def learn(learner: Learner, curves: Curves, log: EventLog, report: Report) -> dict[str, Any]:
    """Run to the end, and give the counts. After Ctrl-C or an error, what was learned is saved."""
    problem, began = learner.problem, time.perf_counter()
    failure: BaseException | None = None
    with contextlib.closing(learner), contextlib.ExitStack() as stack:
        if learner.config.record:
            file = stack.enter_context(atomic_write(log.folder / EPISODES_FILE))
            learner.on_transitions = Recorder(file, problem.states.start, problem.actions.start)
        try:
            _run_with_curves(learner, curves, log, report)
        except BaseException as error:
            failure = error  # held back, so that the recording is completed and not dropped
    if failure is not None:
        learner.tables.shaped(problem.states.shape).save(log.folder / TABLES_FILE)
        if isinstance(failure, KeyboardInterrupt):
            print(f"Stopped at step {learner.steps:,}: tables are in {log.folder}", file=sys.stderr)
        raise failure
    require(
        learner.clock["updates"] or not is_monte_carlo(learner.config),
        f"no episode terminated in {learner.steps:,} steps, so Monte Carlo had no return to "
        "learn from: use a TD method, or bootstrap at a time limit (time_limit_steps)",
    )
    counts = ("steps", "updates", "episodes", "truncated_episodes")
    seconds = time.perf_counter() - began
    return {key: learner.clock[key] for key in counts} | {"wall_seconds": seconds}


def _run_with_curves(learner: Learner, curves: Curves, log: EventLog, report: Report) -> None:
    config, planned = learner.config, learner.planned_steps
    between_reports = 2**20 if learner.problem.samples_model else 2**9
    began, mean_return = time.perf_counter(), 0.0
    for point in range(1, curves.points + 1):
        before, since, share = learner.clock, time.perf_counter(), point / curves.points
        last_step = planned if config.episodes else math.ceil(share * planned)
        last_episode = math.ceil(share * config.episodes) if config.episodes else planned
        while learner.steps < last_step and learner.episodes < last_episode:
            steps = min(between_reports, last_step - learner.steps)
            learner.run(steps, last_episode - learner.episodes)
            if report(learner.episodes if config.episodes else learner.steps, mean_return):
                raise KeyboardInterrupt

        now, clock = time.perf_counter(), learner.clock
        new = {key: clock[key] - before[key] for key in clock}
        if not new["steps"]:
            continue
        values = {f"schedule/{name}": size for name, size in learner.schedules().items()}
        values["time/steps_per_second"] = new["steps"] / (now - since)
        values["time/seconds"] = now - began
        if new["episodes"]:
            values["episode/return"] = mean_return = new["total_return"] / new["episodes"]
            values["episode/length"] = new["episode_start"] / new["episodes"]
        values["episode/count"] = clock["episodes"]
        tables = learner.tables
        if curves.evaluation.episodes:
            values["eval/return"] = _return_without_exploring(learner, tables, curves, point)
        if curves.oracle is not None:
            scores = curves.oracle.score(tables).items()
            values |= {f"exact/{name}": score for name, score in scores if score is not None}
        log.scalars(learner.steps, values)


def _return_without_exploring(
    learner: Learner, tables: Tables, curves: Curves, point: int
) -> float:
    """On episodes of its own, which leave the learner's random numbers as they were."""
    problem, config, stream = learner.problem, learner.config, FINAL_STREAM + point
    whole = curves.evaluation
    if problem.samples_model and problem.model is not None:
        world = model_world(problem.model, whole.most_steps, config.seed, stream)
        return playing_loop()(completed(tables.policy, problem.allowed), world, whole.episodes)
    # Real steps are slow, so the whole curve gets about as many episodes as the final score.
    share = replace(whole, episodes=math.ceil(whole.episodes / curves.points))
    learners_random = restore.global_random_state()
    try:
        return play(problem, tables, config, share, stream)["eval_return_mean"]
    finally:
        restore.set_global_random_state(learners_random)
