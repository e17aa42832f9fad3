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
CHECKS = (1 / 8, 1 / 4, 1 / 2)  # shares of a run's steps
KEPT = 0.4  # of the trials that reach a check
# A guided trial nearly always beats the random ones, so it must also be among the best few.
MOST_KEPT = (4, 2, 2)
LATEST_EPISODES = 16  # of each seed, or one for each environment if that is more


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
    """A callback. `bars` holds the return to reach at each check, or None to let every run pass.

    The returns are those of training. They cost nothing, and they rise while a greedy policy is
    still stuck in a loop. A run on a dataset has none, so each check scores its policy.
    """

    seed_axis = True

    def __init__(self, bars: Sequence[float | None]) -> None:
        self.bars = list(bars)
        self.returns: list[float] = []
        self.pruned = False
        self.latest: list[list[float]] = []  # each seed's training returns

    def on_start(self, run: Any) -> None:
        from dqn.replay.sources import Collector  # Only now, as --help loads this file.

        self.plays = isinstance(run.source, Collector)
        self.latest = self.latest or [[] for _ in run.agent.seeds]
        if self.pruned:  # It was killed between its last checkpoint and its results.
            self._prune(run)
        self.after_updates(run)  # A signal may have cut a check short.

    def on_episode(self, run: Any, episode: Any) -> None:
        own = self.latest[episode.seed_index]
        own.append(float(episode.total_reward))
        del own[: -max(LATEST_EPISODES, run.agent.num_envs)]

    def after_updates(self, run: Any) -> None:
        if run.stopped or run.agent.steps >= run.agent.total_steps:
            return
        if run.diverged:  # The trial has lost, whatever its other seeds do.
            self.pruned = True
        elif self._is_due(run):
            bar = self.bars[len(self.returns)]
            returns = self.latest if self.plays else self._scores(run).returns.tolist()
            self.returns.append(iqm(map(statistics.fmean, returns)))
            self.pruned = bar is not None and self.returns[-1] < bar
        else:
            return
        content = {"format": PRUNING_FORMAT, "bars": self.bars}
        content |= {"returns": self.returns, "pruned": self.pruned}
        with runs.atomic_write(run.folder / PRUNING_FILE) as file:
            file.write(json.dumps(content).encode() + b"\n")
        if self.pruned:
            self._prune(run)

    def _is_due(self, run: Any) -> bool:
        check, agent = len(self.returns), run.agent
        if check == len(CHECKS) or agent.steps < CHECKS[check] * agent.total_steps:
            return False
        # The first episodes to end are the short ones, so it waits for one from each environment.
        return not self.plays or min(map(len, self.latest)) >= agent.num_envs

    def _scores(self, run: Any) -> Any:
        evaluations, agent = run.callbacks["Evaluations"], run.agent
        return evaluations.score(
            run, agent.q, evaluations.curve_episodes, "evaluation", agent.steps
        )

    def _prune(self, run: Any) -> None:
        run.callbacks["Evaluations"].final = self._scores(run)
        run.callbacks["Results"].status = "pruned"
        run.stopped = True  # Unlike `stop()`, this is not saved, so resume= can finish the run.

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "pruned": self.pruned, "latest": self.latest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns, self.pruned = list(state["returns"]), state["pruned"]
        self.latest = [list(own) for own in state.get("latest", ())]
