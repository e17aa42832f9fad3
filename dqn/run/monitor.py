"""Shows how a run is going: TensorBoard and the progress bar."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dqn.callbacks import Evaluation, Training, mean_metrics
from dqn.common.events import EventLog
from dqn.common.runs import seed_folder
from dqn.common.terminal import Progress
from dqn.replay.sources import Collector, Episode
from dqn.run.divergence import Divergence
from dqn.run.scoring import SUCCESS, info_numbers
from dqn.state import Stateful

DASHBOARD = {
    "Performance": {
        "Return: training and greedy": ["episode/return", "eval/return"],
        "Episode length": ["episode/length", "eval/length"],
    },
    "Values": {
        "Predicted value and discounted return": ["eval/predicted_value", "eval/discounted_return"],
        "Mean Q": ["train/q_mean"],
        "TD error": ["train/td_error"],
    },
    "Optimisation": {"Loss": ["train/loss"], "Gradient norm": ["train/grad_norm"]},
    "Diagnostics": {
        "Flat, still rising, or collapsed?": ["episode/return", "eval/return"],
        "Is Q far above what follows?": ["eval/predicted_value", "eval/discounted_return"],
        "Share of dormant units": ["train/dormant_units"],
    },
    "Schedules and speed": {
        "Epsilon": ["schedule/epsilon"],
        "Learning rate": ["schedule/learning_rate"],
        "Steps a second": ["time/steps_per_second"],
    },
}


class Monitor(Stateful):
    STATE = ("totals", "info_totals", "logged_at", "seconds", "_returns")
    seed_axis = True

    def __init__(
        self, seeds: Sequence[int], period: int, log_info: Sequence[str], divergence: Divergence
    ) -> None:
        """`period` is in steps."""
        self.seeds, self.period, self.log_info = seeds, period, log_info
        self.divergence = divergence
        # Of the episodes since the last point: sums of returns and lengths, and their number.
        self.totals = np.zeros((3, len(seeds)))
        self.info_totals: dict[str, list[list[float]]] = {}  # each seed's sum and count
        self.logged_at, self.seconds = 0, 0.0
        self._returns = np.full(len(seeds), np.nan)  # the latest, for the progress bar

    def open(
        self,
        run: Training,
        folder: Path,
        settings: Mapping[str, Any],
        marks: list[dict[str, int]] | None,
        quiet: bool,
    ) -> None:
        """Start writing. `marks` is what `marks()` gave when the checkpoint was saved."""
        folders = [seed_folder(folder, seed) for seed in self.seeds]
        keep = marks or [{} for _ in folders]
        self.logs = [EventLog(*pair) for pair in zip(folders, keep, strict=True)]
        for seed, log in zip(self.seeds, self.logs, strict=True):
            # On resuming too, since settings may have changed.
            log.describe({**settings, "seed": seed}, DASHBOARD)
        self.progress = Progress(run.agent.total_steps, run.agent.steps, quiet)
        self._started = time.monotonic() - self.seconds
        self._rate_since = (run.agent.steps, self.seconds)

    def marks(self) -> list[dict[str, int]]:
        return [log.mark() for log in self.logs]

    def elapsed(self) -> float:
        """Seconds of training, over all the processes that have carried this run."""
        self.seconds = time.monotonic() - self._started
        return self.seconds

    def check_divergence(self, run: Training) -> dict[str, list[float]]:
        """Returns the means of the latest update's metrics, by which it has judged."""
        means = mean_metrics(run.agent.metrics)
        for line in self.divergence.check(run, means):
            self.progress.say(line)
        return means

    def on_episode(self, run: Training, episode: Episode) -> None:
        index = episode.seed_index
        totals = self.totals  # Number by number is several times quicker than a column at once.
        totals[0, index] += episode.total_reward
        totals[1, index] += episode.length
        totals[2, index] += 1
        for key, value in info_numbers(episode.info, self.log_info).items():
            sum_and_count = self.info_totals.setdefault(key, [[0.0, 0] for _ in self.seeds])[index]
            sum_and_count[0] += value
            sum_and_count[1] += 1

    def on_evaluation(self, run: Training, evaluation: Evaluation) -> None:
        if not isinstance(run.source, Collector):
            self._returns = evaluation.mean_return

    def after_updates(self, run: Training) -> None:
        steps = run.agent.steps
        is_last = steps >= run.agent.total_steps or run.stopped
        if is_last or steps // self.period > self.logged_at // self.period:
            self._log_point(run)

    def on_log(self, run: Training, values: Mapping[str, Any]) -> None:
        table = np.empty((len(values), len(self.seeds)))
        for row, value in zip(table, values.values(), strict=True):
            row[:] = value
        for seed, log, column in zip(self.seeds, self.logs, table.T.tolist(), strict=True):
            points = {tag: x for tag, x in zip(values, column, strict=True) if not math.isnan(x)}
            if points and seed not in run.diverged:
                log.scalars(run.agent.steps, points)

    def _log_point(self, run: Training) -> None:
        metrics = self.check_divergence(run)
        agent, (since_steps, since_seconds) = run.agent, self._rate_since
        self.logged_at, self._rate_since = agent.steps, (agent.steps, self.elapsed())
        seconds = max(self.seconds - since_seconds, 1e-9)  # Windows's clock is coarse.
        values = {
            "schedule/learning_rate": agent.lr(),
            "time/steps_per_second": (agent.steps - since_steps) / seconds,
            "time/seconds": self.seconds,
            **{f"train/{name}": means for name, means in metrics.items()},
        }
        if isinstance(run.source, Collector):
            values |= {**self._take_episode_means(), "episode/count": agent.episodes}
            values["schedule/epsilon"] = agent.epsilon()[:, 0]
        run.log(values)
        known = self._returns[~np.isnan(self._returns)]
        self.progress.update(agent.steps, f"return {known.mean():.4g}" if len(known) else "")

    def _take_episode_means(self) -> dict[str, np.ndarray]:
        """NaN for a seed in which no episode has ended since the last point."""
        episodes = np.where(self.totals[2] > 0, self.totals[2], np.nan)
        returns, lengths = self.totals[:2] / episodes
        means = {"episode/return": returns, "episode/length": lengths}
        for key, totals in self.info_totals.items():
            sums, counts = np.transpose(totals)
            counts = episodes if key == SUCCESS else np.where(counts > 0, counts, np.nan)
            means[f"episode/{key}"] = sums / counts
            self.info_totals[key] = [[0.0, 0] for _ in self.seeds]
        self.totals[:] = 0
        self._returns = np.where(np.isnan(returns), self._returns, returns)
        return means
