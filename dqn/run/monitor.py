"""Watches a run: TensorBoard, the progress bar, evaluations along the way, and divergence."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqn.agent import Agent
from dqn.common.events import EventLog
from dqn.common.runs import seed_folder
from dqn.common.terminal import Progress
from dqn.evaluation import Evaluator, Scores
from dqn.networks.heads import Categorical
from dqn.run.episodes import EpisodeStats
from dqn.state import Stateful
from dqn.streams import Streams, own_global_random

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
    "Schedules and speed": {
        "Epsilon": ["schedule/epsilon"],
        "Learning rate": ["schedule/learning_rate"],
        "Steps a second": ["time/steps_per_second"],
    },
}
# Adam's bounded steps rarely reach infinity, so values this far past any real return count too.
DIVERGED_FACTOR = 1e4


class Monitor(Stateful):
    STATE = ("episodes", "diverged", "logged_at", "evaluated_at", "seconds", "_returns")

    def __init__(self, agent: Agent, evaluator: Evaluator, folder: Path) -> None:
        self.agent, self.config, self.evaluator, self.folder = (
            agent,
            agent.config,
            evaluator,
            folder,
        )
        self.episodes = EpisodeStats(*agent.shape)
        self.diverged: dict[int, str] = {}  # seed -> where and why
        self.logged_at = self.evaluated_at = 0
        self.seconds = 0.0
        self._returns = np.full(self.config.num_seeds, np.nan)  # the latest, for the progress bar
        self._log_period = self.config.log_every_steps or min(
            max(self.config.steps // 100, 1), 10_000
        )
        self._eval_period = -(-self.config.steps // self.config.eval.times)
        self._warned_of_clipping = False

    def open(self, marks: list[dict[str, int]] | None, quiet: bool) -> None:
        """Start writing. `marks` is what `marks()` gave when the checkpoint was saved."""
        folders = [seed_folder(self.folder, seed) for seed in self.config.seeds]
        keep = marks or [{} for _ in folders]
        self.logs = [EventLog(*pair) for pair in zip(folders, keep, strict=True)]
        for seed, log in zip(self.config.seeds, self.logs, strict=True):
            # On resuming too, since settings may have changed.
            log.describe({**asdict(self.config), "seed": seed}, DASHBOARD)
        self.progress = Progress(self.config.steps, self.agent.steps, quiet)
        self._started = time.monotonic() - self.seconds
        self._rate_since = (self.agent.steps, self.seconds)

    def marks(self) -> list[dict[str, int]]:
        return [log.mark() for log in self.logs]

    def elapsed(self) -> float:
        """Seconds of training, over all the processes that have carried this run."""
        self.seconds = time.monotonic() - self._started
        return self.seconds

    @property
    def any_seed_alive(self) -> bool:
        return len(self.diverged) < self.config.num_seeds

    def log_if_due(self) -> None:
        steps = self.agent.steps
        due = steps // self._log_period > self.logged_at // self._log_period
        if not due and steps < self.config.steps:
            return
        since_steps, since_seconds = self._rate_since
        self.logged_at, self._rate_since = steps, (steps, self.elapsed())
        values = {
            "schedule/learning_rate": self.agent.learning_rates(),
            "time/steps_per_second": (steps - since_steps) / (self.seconds - since_seconds),
            "time/seconds": self.seconds,
            **self.check_learning(),
        }
        if not self.config.dataset:
            returns, lengths = self.episodes.take_means()
            self._returns = np.where(np.isnan(returns), self._returns, returns)
            values |= {"episode/return": returns, "episode/length": lengths}
            values["episode/count"] = self.agent.episodes
            values["schedule/epsilon"] = self.agent.epsilon()[:, 0]
        self.write(values)
        known = self._returns[~np.isnan(self._returns)]
        self.progress.update(steps, f"return {known.mean():.4g}" if len(known) else "")

    def evaluate_if_due(self, each_step: Callable[[], None]) -> None:
        steps = self.agent.steps
        if steps // self._eval_period > self.evaluated_at // self._eval_period:
            random = Streams(self.config.seeds, "evaluation", steps)
            scores = self._evaluate(self.config.eval.curve_episodes, random, each_step)
            self.evaluated_at = steps
            if self.config.dataset:
                self._returns = scores.returns.mean(axis=1)

    def evaluate_finally(self, each_step: Callable[[], None]) -> Scores:
        random = Streams(self.config.seeds, "final_evaluation")
        return self._evaluate(self.config.eval.episodes, random, each_step)

    def _evaluate(self, episodes: int, random: Streams, each_step: Callable[[], None]) -> Scores:
        with own_global_random(self.config.seed + self.agent.steps):
            scores = self.evaluator(
                self.agent.q,
                episodes,
                random,
                self.config.eval.epsilon,
                each_step,
                self.progress.say,
            )
        self.write(
            {
                "eval/return": scores.returns.mean(axis=1),
                "eval/length": scores.lengths.mean(axis=1),
                "eval/predicted_value": scores.predicted.mean(axis=1),
                "eval/discounted_return": scores.discounted.mean(axis=1),
            }
        )
        return scores

    def write(self, values: dict[str, Any]) -> None:
        """Each value is one number, or one for each seed. NaN stands for no point."""
        table = np.empty((len(values), self.config.num_seeds))
        for row, value in zip(table, values.values(), strict=True):
            row[:] = value
        for seed, log, column in zip(self.config.seeds, self.logs, table.T.tolist(), strict=True):
            if seed not in self.diverged:
                points = zip(values, column, strict=True)
                log.scalars(self.agent.steps, {tag: x for tag, x in points if not math.isnan(x)})

    def check_learning(self) -> dict[str, np.ndarray]:
        """Note the seeds that have diverged. Returns the latest update's metrics."""
        update, learner = self.agent.last_update, self.agent.learner
        if update is None:
            return {}
        unit = self.agent.q.unit.size[:, 0]
        metrics = {
            "train/loss": update.loss.mean(1),
            "train/td_error": learner.td_error(update).abs().mean(1) * unit,
            "train/q_mean": learner.head.q_values(update.chosen).mean(1) * unit,
            "train/grad_norm": update.gradient_norm[:, 0],
        }
        values = dict(zip(metrics, torch.stack(list(metrics.values())).cpu().numpy(), strict=True))
        weights = learner.optimizer.weights.values.sum(1).cpu().numpy()
        horizon = 1 / max(1 - self.config.gamma, 1 / self.config.steps)
        bounds = DIVERGED_FACTOR * horizon * self.agent.q.unit.largest.cpu().numpy()
        for index, seed in enumerate(self.config.seeds):
            loss, q_mean = values["train/loss"][index], values["train/q_mean"][index]
            if not np.isfinite(loss):
                self._give_up(seed, f"the loss is {loss}")
            elif not np.isfinite(weights[index]):
                self._give_up(seed, "the weights are no longer finite")
            elif abs(q_mean) > bounds[index]:
                self._give_up(seed, f"the mean Q is {q_mean:.3g}, far past any possible return")
        self._check_support()
        return values

    def _give_up(self, seed: int, cause: str) -> None:
        if seed not in self.diverged:
            self.diverged[seed] = f"seed {seed} diverged by step {self.agent.steps:,}: {cause}"
            self.progress.say(self.diverged[seed])

    def _check_support(self) -> None:
        head = self.agent.learner.head
        if (
            isinstance(head, Categorical)
            and not self._warned_of_clipping
            and head.clipped.max() > 0.05
        ):
            self._warned_of_clipping = True
            warnings.warn(
                f"{head.clipped.max():.0%} of the categorical targets fall outside "
                "network.value_min and network.value_max: widen them, or set both to null",
                stacklevel=1,
            )
