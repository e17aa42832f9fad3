"""Notices a seed whose learning has gone wrong."""

import math
import warnings

import numpy as np

from dqn.callbacks import Training
from dqn.networks.heads import Categorical

# Adam's bounded steps rarely reach infinity, so values this far past any real return count too.
DIVERGED_FACTOR = 1e4


class Divergence:
    def __init__(self, gamma: float) -> None:
        self.gamma, self._warned_of_clipping = gamma, False

    def check(self, run: Training, means: dict[str, list[float]]) -> list[str]:
        """Adds the seeds that have newly diverged to `run.diverged`, and returns their lines."""
        agent, lines = run.agent, []
        if not means:
            return []
        scaling = agent.learner.scaling
        weights = agent.networks.weights.values.sum(1).tolist()
        horizon = 1 / max(1 - self.gamma, 1 / agent.total_steps)
        bounds = DIVERGED_FACTOR * horizon * np.maximum(scaling.largest, scaling.reward_scale)
        for index, seed in enumerate(agent.seeds):
            loss, q_mean = means["loss"][index], means["q_mean"][index]
            if seed in run.diverged:
                continue
            if not math.isfinite(loss):
                cause = f"the loss is {loss}"
            elif not math.isfinite(weights[index]):
                cause = "the weights are no longer finite"
            elif abs(q_mean) > bounds[index]:
                cause = f"the mean Q is {q_mean:.3g}, far past any possible return"
            else:
                continue
            lines.append(f"seed {seed} diverged by step {agent.steps:,}: {cause}")
            run.diverged[seed] = lines[-1]
            run.check_stopped()
        self._check_support(agent.networks.online.head)
        return lines

    def _check_support(self, head: object) -> None:
        if self._warned_of_clipping or not isinstance(head, Categorical):
            return
        if head.clipped.max() > 0.05:
            self._warned_of_clipping = True
            warnings.warn(
                f"{head.clipped.max():.0%} of the categorical targets fall outside "
                "network.value_min and network.value_max: widen them, or set both to null",
                stacklevel=1,
            )
