"""One run from its config to its results, for the command and for `tabular.fit`."""

import json
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from dqn.common import cli, runs, sweeps, terminal
from dqn.common.errors import require
from dqn.common.events import FINAL_SCORE, EventLog
from dqn.envs import restore
from tabular import scoring
from tabular.applied import all_applied
from tabular.config import Config, config_from, described, written_out
from tabular.problems.problem import Problem, problem_from
from tabular.run import display
from tabular.run.parallel import Report, run_seeds
from tabular.run.solving import NOTHING_TO_DO, solution
from tabular.tables import TABLES_FILE, Tables, load

DASHBOARD = {
    "Performance": {
        "Return": ["episode/return", "eval/return"],
        "Episode length": ["episode/length"],
    },
    "Against the exact answer": {
        "Regret of the greedy policy": ["exact/regret"],
        "Error of V and Q": ["exact/value_error", "exact/q_error"],
        "Value of the start": [
            "exact/predicted_value",
            "exact/policy_value",
            "exact/optimal_value",
        ],
    },
    "Schedules and speed": {
        "Epsilon and step size": ["schedule/epsilon", "schedule/step_size"],
        "Stake of exploring": ["schedule/stake"],
        "Steps a second": ["time/steps_per_second"],
    },
}
_FINAL = ("regret", "value_error", "policy_value", "start_value")
STEPS_WORTH_A_PROCESS = 200_000  # of a real environment: starting one takes a second or two
WORST_SCORE = -1e30  # finite, since a search fits a model to the scores

Result = dict[str, Any]
RunAll = Callable[[Config, Path, bool], list[Result]]  # runs every seed; the last is `quiet`


@dataclass
class Run:
    """A finished run."""

    folder: Path
    results: list[Result]  # each seed's result.json

    def tables(self, seed: int | None = None) -> Tables:
        """The tables of `seed`, or of the first seed."""
        return load(
            runs.seed_folder(self.folder, self.results[0]["seed"] if seed is None else seed)
        )

    @property
    def score(self) -> float:
        """What a search maximises: the interquartile mean of the seeds' scores."""
        scores, quarter = sorted(map(_score, self.results)), len(self.results) // 4
        return statistics.fmean(scores[quarter : len(scores) - quarter])


def _score(result: Result) -> float:
    """Exact where it can be. Prediction cannot change the return, so its error counts instead."""
    if "regret" in result:
        return WORST_SCORE if result["regret"] is None else result["policy_value"]
    if result.get("value_error") is not None:
        return -result["value_error"]
    known = (result.get(key) for key in ("start_value", "eval_return_mean"))
    return next((score for score in known if score is not None), WORST_SCORE)


def fit(
    env: Any = None,
    method: str = "q_learning",
    *,
    folder: str | os.PathLike | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """The command, from Python: `settings` are its keys, and take arrays where it takes files.

    `env` is an id, a file, an MDP, an environment or a function that makes one.
    """
    place = None if folder is None else Path(folder).expanduser().absolute()
    return run(config_from(method=method, **settings), env, place, quiet)


def run(config: Config, env: Any, folder: Path | None, quiet: bool, in_sweep: bool = False) -> Run:
    """A sweep that is run again skips its finished jobs, and starts the others afresh."""
    require(env is not None or config.dataset is not None, NOTHING_TO_DO)
    # All that can be refused is tried before anything is written.
    with all_applied(config) as watched:
        plays = config.learns_online or config.eval_episodes > 0
        problem = None if env is None else problem_from(env, watched, plays)
        prepare = _prepare_learning if config.learns_online else _prepare_solution
        steps, run_all = prepare(watched, problem)
        gamma = watched.discount(problem.gamma) if problem else watched.discount()
        pictured = problem if watched.plot else None
    named = replace(config.env, id=problem.name if problem else "")
    config = replace(config, gamma=gamma, env=named, steps=steps)

    folder = folder or _usual_folder(config)
    earlier = in_sweep and sweeps.earlier_attempt(folder, "tabular", written_out(config))
    if earlier == "finished":
        paths = sorted(folder.glob("seed-*/result.json"))
        return Run(folder, [json.loads(path.read_bytes()) for path in paths])
    if earlier:
        sweeps.discard_attempt(folder)
    with runs.new_run(folder, "tabular", written_out(config)):
        if not quiet:
            display.say(display.opening(config, problem, folder))
        finished = Run(folder, run_all(config, folder, quiet))
        if pictured:
            display.save_picture(pictured, finished.tables(), runs.seed_folder(folder, config.seed))
    if not quiet:
        display.say(display.closing(config, problem, folder, finished.results, finished.tables()))
    return finished


def _usual_folder(config: Config) -> Path:
    name = cli.folder_name(config.env.id or described(config.dataset))
    return Path(cli.compose("tabular", [f"env.id='{name}'"]).hydra.run.dir).absolute()


def _prepare_learning(config: Config, problem: Any) -> tuple[int | None, RunAll]:
    """The steps of each seed, and how to run them all."""
    from tabular.online.learner import Learner  # Numba, which exact methods need not wait for
    from tabular.run.learning import Curves, learn

    trial = Learner(problem, config).run(steps=1)  # This also compiles, once for all workers.
    trial.close()
    steps, count, workers = trial.planned_steps, config.num_seeds, config.workers
    oracle = scoring.oracle_for(problem, config, trial.tables.policy)
    curves = Curves(config.log_points, scoring.evaluation_of(problem, config), oracle)
    holds_gil = not problem.samples_model
    if holds_gil and min(steps, 100 * (config.episodes or steps)) < STEPS_WORTH_A_PROCESS:
        workers = workers or 1

    def run_seed(config: Config, folder: Path, index: int, report: Report) -> Result:
        own = replace(config, seed=config.seed + index)
        if holds_gil:
            restore.seed_global_random(own.seed)
        log, learner = _open_log(own, folder), Learner(problem, own)
        facts = learn(learner, curves, log, report)
        return _finish(own, problem, oracle, curves.evaluation, learner.tables, facts, log)

    def run_all(config: Config, folder: Path, quiet: bool) -> list[Result]:
        bar = terminal.Progress(count * (config.episodes or steps), quiet=quiet)
        callers_random = restore.global_random_state()
        try:
            return run_seeds(partial(run_seed, config, folder), count, workers, holds_gil, bar)
        finally:
            restore.set_global_random_state(callers_random)

    return steps, run_all


def _prepare_solution(config: Config, problem: Problem | None) -> tuple[int | None, RunAll]:
    began = time.perf_counter()
    tables, facts = solution(config, problem)
    facts["wall_seconds"] = time.perf_counter() - began
    # An exact method on the environment's own model would only be compared with itself.
    compared = problem is not None and config.dataset is not None and tables.Q_by_step is None
    oracle = scoring.oracle_for(problem, config, tables.policy) if problem and compared else None
    evaluation = scoring.evaluation_of(problem, config) if problem else scoring.Evaluation(0, 0)
    seeds = range(config.seed, config.seed + config.num_seeds)  # They differ only in evaluation.

    def run_all(config: Config, folder: Path, _: bool) -> list[Result]:
        return [
            _finish(own, problem, oracle, evaluation, tables, facts, _open_log(own, folder))
            for own in (replace(config, seed=seed) for seed in seeds)
        ]

    return None, run_all


def _open_log(config: Config, folder: Path) -> EventLog:
    log = EventLog(runs.seed_folder(folder, config.seed))
    log.describe(written_out(config), DASHBOARD)
    return log


def _finish(
    config: Config,
    problem: Problem | None,
    oracle: scoring.Oracle | None,
    evaluation: scoring.Evaluation,
    tables: Tables,
    facts: Result,
    log: EventLog,
) -> Result:
    """Save and score one seed's tables."""
    (tables.shaped(problem.states.shape) if problem else tables).save(log.folder / TABLES_FILE)
    exact = oracle.score(tables) if oracle else {}
    played: Result = {"eval_return_mean": None}
    if problem:
        played = scoring.play(problem, tables, config, evaluation)
    final = {FINAL_SCORE: played["eval_return_mean"]}
    final |= {f"final/{name}": score for name, score in (exact | facts).items() if name in _FINAL}
    log.scalars(facts["steps"], {tag: score for tag, score in final.items() if score is not None})
    about = {
        "env": config.env.id or None,
        "dataset": described(config.dataset),
        "method": config.method,
        "seed": int(config.seed),
        "status": "finished",
        "gamma": config.gamma,
    }
    if "regret" in exact:
        about["never_ends"] = exact["regret"] is None  # so that a report ranks it last
    return runs.write_result(log.folder, about | facts | played | exact)
