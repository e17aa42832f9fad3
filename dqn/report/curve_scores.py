"""Scores of the whole of learning, worked out from a seed's curves."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dqn.common.errors import did_you_mean, require
from dqn.report import curves
from dqn.report.reading import CLOCK, TRAINING_RETURN, Seed

KEYS = ONLINE_RETURN, AUC, STEPS_TO_THRESHOLD = "online_return", "auc", "steps_to_threshold"


def add_curve_scores(seeds: list[Seed], tag: str, sign: int, threshold: Any) -> None:
    """Put them beside the numbers of result.json. `sign` is 1 if a higher `tag` is better."""
    for seed in seeds:
        if seed.status != "finished":
            continue
        own = curves.points(seed, tag)
        # It trained online, and yet no episode ever ended.
        is_endless = CLOCK in seed.scalars and not seed.config.get("dataset")
        is_endless = is_endless and TRAINING_RETURN not in seed.scalars
        no_return = -math.inf if is_endless else None
        scores = {ONLINE_RETURN: _online_return(seed, no_return)}
        scores[AUC] = no_return if tag == TRAINING_RETURN else None
        if len(own["steps"]):
            scores[AUC] = _mean_height(seed, own["steps"], own["value"])
        if threshold is not None and scores[AUC] is not None:
            is_reached = sign * own["value"] >= sign * _threshold_for(seed, threshold)
            scores[STEPS_TO_THRESHOLD] = own["steps"][is_reached].min(initial=math.inf)
        seed.result = scores | seed.result


def _online_return(seed: Seed, default: float | None) -> float | None:
    """The mean over all training episodes. A point is the mean of those since the last point."""
    own = curves.points(seed, TRAINING_RETURN)
    if not len(own["steps"]):
        return default
    counts = np.diff(own["episodes"], prepend=0)
    return float(np.average(own["value"], weights=counts if counts.sum() > 0 else None))


def _mean_height(seed: Seed, steps: np.ndarray, values: np.ndarray) -> float:
    """The area under the curve, over its length. A seed that stopped early keeps its last value."""
    budget = seed.config["steps"] if seed.may_stop_early else seed.result.get("steps", 0)
    widths = np.diff([0, *steps[:-1], max(steps[-1], budget)])
    return float(np.average(values, weights=widths if widths.any() else None))


def _threshold_for(seed: Seed, threshold: Any) -> float:
    if not isinstance(threshold, Mapping):
        return threshold
    name = seed.env if seed.env in threshold else seed.config.get("env.id")
    near = did_you_mean(seed.env, list(map(str, threshold)))
    require(name in threshold, f"threshold has no value for {seed.env}.{near}")
    return threshold[name]
