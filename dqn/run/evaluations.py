"""Callbacks that score the policy along the way, and that act on those scores."""

import copy
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqn import storage
from dqn.callbacks import Evaluation, Training
from dqn.common.runs import seed_folder
from dqn.networks.q_function import QFunction
from dqn.run.policy import BEST_POLICY_FILE, save_policy
from dqn.run.scoring import Evaluator, Scores, known_mean, own_global_random
from dqn.run.wrapper_statistics import of_each_seed
from dqn.state import Stateful
from dqn.tensors.rng import Rng

# Runs its argument, which calls its own argument at each step so that a signal can stop it.
type Interruptible = Callable[[Callable[[Callable[[], None]], Scores]], Scores]


class Evaluations(Stateful):
    """The evaluation curve, whose last point is the run's score."""

    STATE = ("evaluated_at",)
    seed_axis = True

    def __init__(
        self,
        evaluator: Evaluator,
        period: int,
        curve_episodes: int,
        final_episodes: int,
        interruptible: Interruptible,
    ) -> None:
        """`period` is in steps."""
        self.evaluator, self.period, self.interruptible = evaluator, period, interruptible
        self.curve_episodes, self.final_episodes = curve_episodes, final_episodes
        self.evaluated_at = 0
        self.final: Scores | None = None

    def after_updates(self, run: Training) -> None:
        steps = run.agent.steps
        is_due = steps // self.period > self.evaluated_at // self.period
        if is_due and steps < run.agent.total_steps and not run.stopped:
            scores = self.score(run, run.agent.q, self.curve_episodes, "evaluation", steps)
            self.evaluated_at = steps
            self._announce(run, scores, is_final=False)

    on_start = after_updates  # A signal may have cut one short.

    def on_end(self, run: Training) -> None:
        if not run.any_seed_alive:
            return
        if self.final is None:  # A pruned run keeps the scores that it was pruned for.
            self.final = self.score(run, run.agent.q, self.final_episodes, "final_evaluation")
        self._announce(run, self.final, is_final=True)
        for key in self.evaluator.log_info:
            if key not in self.final.info:
                message = f"log_info: no episode ended with a number under info[{key!r}]"
                warnings.warn(message, stacklevel=1)

    def score(
        self, run: Training, q: QFunction, episodes: int, purpose: str, occasion: int = 0
    ) -> Scores:
        def play(each_step: Callable[[], None]) -> Scores:
            rng = Rng(run.agent.seeds, purpose, occasion)
            with own_global_random(run.agent.seeds[0] + run.agent.steps):
                if q is run.agent.q:
                    make = self.evaluator.make
                    q.wrapper_statistics = of_each_seed(run.source, make, q.num_seeds)
                return self.evaluator(q, episodes, rng, each_step)

        return self.interruptible(play)

    def _announce(self, run: Training, scores: Scores, is_final: bool) -> None:
        # A run that stops at an evaluation has its final one at the same step.
        evaluation = Evaluation(scores.returns, scores.lengths, scores.info, is_final)
        run.notify("on_evaluation", evaluation)
        if is_final or not run.stopped:
            run.log(
                {
                    "eval/return": evaluation.mean_return,
                    "eval/length": scores.lengths.mean(axis=1),
                    "eval/predicted_value": scores.predicted.mean(axis=1),
                    "eval/discounted_return": scores.discounted.mean(axis=1),
                    **{f"eval/{key}": known_mean(values) for key, values in scores.info.items()},
                }
            )


class StopAtReturn:
    seed_axis = True

    def __init__(self, wanted: float) -> None:
        self.wanted = wanted

    def on_evaluation(self, run: Training, evaluation: Evaluation) -> None:
        scores = zip(run.agent.seeds, evaluation.mean_return, strict=True)
        if all(score >= self.wanted or seed in run.diverged for seed, score in scores):
            run.stop()


class KeepBest:
    """Each file holds the score that chose it, so that a longer run has that to beat."""

    seed_axis = True

    def __init__(self, folder: Path, evaluations: Evaluations, description: dict[str, Any]) -> None:
        """`description` is what a policy file holds besides its weights."""
        self.folder, self.evaluations, self.description = folder, evaluations, description
        self.results: dict[int, dict[str, Any]] = {}  # for each seed's result.json

    def on_start(self, run: Training) -> None:
        self._files = [
            seed_folder(self.folder, seed) / BEST_POLICY_FILE for seed in run.agent.seeds
        ]
        self._best = [
            storage.load(file, "policy")["chosen_by"] if file.exists() else -np.inf
            for file in self._files
        ]

    def on_evaluation(self, run: Training, evaluation: Evaluation) -> None:
        for index, score in enumerate(evaluation.mean_return.tolist()):
            if score >= self._best[index] and run.agent.seeds[index] not in run.diverged:
                self._best[index] = score
                about = {**self.description, "chosen_by": score, "step": run.agent.steps}
                save_policy(self._files[index], run.agent.q, index, about)

    def on_end(self, run: Training) -> None:
        """The best of several scores is partly luck, so other episodes give the one to report."""
        best, steps = copy.deepcopy(run.agent.q), {}
        best.stand_in.clear()
        for index, file in enumerate(self._files):
            if file.exists():
                content = storage.load(file, "policy")
                steps[index] = content["step"]
                if statistics := content.get("wrapper_statistics"):
                    best.wrapper_statistics[index] = statistics
                with torch.no_grad():
                    for name, tensor in best.seed_tensors(index).items():
                        tensor.copy_(content["weights"][name])
        if not steps:
            return
        episodes = self.evaluations.final_episodes
        returns = self.evaluations.score(run, best, episodes, "best_evaluation").returns
        for index, step in steps.items():
            self.results[index] = {
                "best_step": step,
                "best_eval_return_mean": float(returns[index].mean()),
                "best_eval_return_std": float(returns[index].std()),
            }
