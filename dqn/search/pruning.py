"""Stops a trial whose curve is poor: successive halving (Li et al. 2020), with no waiting.

The search hands each job the returns that it must reach, so no job opens the study. SQLite's locks
cannot be trusted on the file systems that a cluster's nodes share.
"""

import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dqn.common import runs
from dqn.common.files import read_text

PRUNING_FILE, PRUNING_FORMAT = "pruning.json", 1
CHECKS = (1 / 9, 1 / 3)  # shares of a run's steps
KEPT = 1 / 3  # of the trials that reach a check


def iqm(scores: Iterable[float]) -> float:
    """Not the report's `iqm`: importing SciPy would slow every run's end."""
    ordered = sorted(scores)
    quarter = len(ordered) // 4
    return statistics.fmean(ordered[quarter : len(ordered) - quarter])


def read_checks(run: Path) -> tuple[list[float], bool]:
    """A run's return at each check that it reached, and whether it was pruned at the last."""
    path = run / PRUNING_FILE
    if not path.exists():
        return [], False
    content = json.loads(read_text(path))
    runs.require_format(path, content["format"], PRUNING_FORMAT)
    return content["returns"], content["pruned"]


class Pruner:
    """A callback. `bars` holds the return to reach at each check, or None to let every run pass."""

    seed_axis = True

    def __init__(self, bars: Sequence[float | None]) -> None:
        self.bars = list(bars)
        self.returns: list[float] = []
        self.pruned = False

    def on_start(self, run: Any) -> None:
        if self.pruned:  # It was killed between its last checkpoint and its results.
            self._prune(run, self._scores(run))
        self.after_updates(run)  # A signal may have cut a check short.

    def after_updates(self, run: Any) -> None:
        check, agent = len(self.returns), run.agent
        is_due = check < len(CHECKS) and agent.steps >= CHECKS[check] * agent.total_steps
        if not (is_due or run.diverged) or run.stopped or agent.steps >= agent.total_steps:
            return
        scores = self._scores(run)
        if run.diverged:  # The trial has lost, whatever its other seeds do.
            self.pruned = True
        else:
            self.returns.append(iqm(scores.returns.mean(axis=1).tolist()))
            bar = self.bars[check]
            self.pruned = bar is not None and self.returns[-1] < bar
        content = {"format": PRUNING_FORMAT, "bars": self.bars, **self.state_dict()}
        with runs.atomic_write(run.folder / PRUNING_FILE) as file:
            file.write(json.dumps(content).encode() + b"\n")
        if self.pruned:
            self._prune(run, scores)

    def _scores(self, run: Any) -> Any:
        """Its own, since nine points on the curve, for the sake of two, would slow each trial."""
        evaluations, agent = run.callbacks["Evaluations"], run.agent
        return evaluations.score(
            run, agent.q, evaluations.curve_episodes, "evaluation", agent.steps
        )

    def _prune(self, run: Any, scores: Any) -> None:
        run.callbacks["Evaluations"].final = scores
        run.callbacks["Results"].status = "pruned"
        run.stopped = True  # Unlike `stop()`, this is not saved, so resume= can finish the run.

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "pruned": self.pruned}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns, self.pruned = list(state["returns"]), state["pruned"]
