"""Keeps each seed's curves, and says at the end which `symptoms` they show."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from dqn.agent import Agent
from dqn.callbacks import Evaluation, Training
from dqn.replay.buffer import Transitions
from dqn.run.evaluations import Evaluations
from dqn.run.monitor import Monitor
from dqn.run.symptoms import SYMPTOMS, Record
from dqn.state import Stateful

DORMANT_BELOW = 0.025  # of the layer's mean activation (Sokar et al. 2023)
SAMPLE = 128  # observations
HEALTHY = "None of the usual faults shows."


class Diagnosis(Stateful):
    STATE = ("training", "curve")
    seed_axis = True

    def __init__(self, monitor: Monitor, evaluations: Evaluations, threshold: float | None) -> None:
        """A seed that reaches `threshold` has not failed, whatever its curves look like."""
        self.monitor, self.evaluations, self.threshold = monitor, evaluations, threshold
        # A row for each point: the step, and then each seed's values.
        self.training: list[list[float]] = []
        self.curve: list[list[float]] = []
        self.findings: dict[int, dict[str, str]] = {}  # by seed, and then by symptom

    def on_log(self, run: Training, values: Mapping[str, Any]) -> None:
        if "episode/return" in values:
            self.training.append([run.agent.steps, *values["episode/return"].tolist()])

    def on_evaluation(self, run: Training, evaluation: Evaluation) -> None:
        dormant = dormant_shares(run.agent, run.source.replay)
        if evaluation.is_final or not run.stopped:
            run.log({"train/dormant_units": dormant})
        if evaluation.is_final:
            self._diagnose(run, dormant)
        else:
            errors = evaluation.returns.std(-1) / math.sqrt(evaluation.returns.shape[-1])
            self.curve.append([run.agent.steps, *evaluation.mean_return.tolist(), *errors.tolist()])

    def lines(self) -> list[str]:
        """One for each symptom, with the figures of the first seed that shows it."""
        seeds: dict[str, list[int]] = defaultdict(list)
        for seed, findings in self.findings.items():
            for symptom in findings:
                seeds[symptom].append(seed)
        lines = []
        for symptom, (first, *others) in seeds.items():
            also = f" (and {len(others)} more)" if others else ""
            lines.append(f"  seed {first}{also}: {self.findings[first][symptom]}.")
        return ["What may have gone wrong:", *lines] if lines else []

    def _diagnose(self, run: Training, dormant: np.ndarray) -> None:
        scores, count = self.evaluations.final, len(run.agent.seeds)
        assert scores is not None
        training = np.reshape(self.training, (-1, 1 + count))
        curve = np.reshape(self.curve, (-1, 1 + 2 * count))
        for index, seed in enumerate(run.agent.seeds):
            if seed in run.diverged:
                continue
            own, lengths = training[:, [0, 1 + index]], scores.lengths[index]
            # The longest episodes may have been cut short, and Q counts what would have followed.
            beyond = (lengths == lengths.max()) * self.evaluations.evaluator.gamma**lengths
            record = Record(
                *(own[~np.isnan(own[:, 1])], curve[:, [0, 1 + index, 1 + count + index]]),
                *(scores.returns[index], scores.predicted[index]),
                followed=scores.discounted[index] + beyond * scores.predicted[index],
                dormant=dormant[index],
                steps=run.agent.steps,
            )
            is_solved = self.threshold is not None and record.returns.mean() >= self.threshold
            found = {} if is_solved else {each.__name__: each(record) for each in SYMPTOMS}
            self.findings[seed] = {name: line for name, line in found.items() if line}
            text = "\n".join(f"- {line}." for line in self.findings[seed].values()) or HEALTHY
            self.monitor.logs[index].text(run.agent.steps, "diagnosis", text)


@torch.no_grad()
def dormant_shares(agent: Agent, replay: Transitions) -> np.ndarray:
    """For each seed, over steps from all through the replay. NaN if there is no hidden layer."""
    count, q = len(agent.seeds), agent.q
    if not replay.size:
        return np.full(count, np.nan)
    index = torch.arange(SAMPLE, device=q.device) * replay.size // SAMPLE
    observation = q.encoder(replay.observations(index.expand(count, -1)))
    activity = q.network(observation).features.abs().mean(1)
    is_dormant = activity <= DORMANT_BELOW * activity.mean(1, keepdim=True)
    has_hidden_layer = len(q.network.layers) > 1
    return is_dormant.float().mean(1).cpu().numpy() if has_hidden_layer else np.full(count, np.nan)
