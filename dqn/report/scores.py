"""Which seeds count, with what score, and how scores are put on one scale."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dqn.common.errors import did_you_mean, require
from dqn.common.spreadsheets import read_sheet
from dqn.report import curve_scores
from dqn.report.curve_scores import AUC, ONLINE_RETURN, STEPS_TO_THRESHOLD
from dqn.report.labels import grouped
from dqn.report.reading import NEVER_ENDS, NOT_REACHED, TRAINING_RETURN, Seed

RETURN = "eval_return_mean"


class Scale(NamedTuple):
    """The scores that count as 0 and as 1."""

    zero: float
    one: float
    lowest: float = -math.inf

    def __call__(self, scores: Any) -> Any:
        if self.one == self.zero:  # Every seed that finished has the best score.
            return (scores == self.one) * 1.0
        return np.maximum((scores - self.zero) / (self.one - self.zero), self.lowest)


def lower_is_better(score: str) -> bool:
    return score.endswith(("regret", "error", "seconds")) or score in ("steps", STEPS_TO_THRESHOLD)


def depends_on(score: str, curve: str | None) -> list[str]:
    """The settings that define `score`, and so belong to the task."""
    if curve and score in (AUC, STEPS_TO_THRESHOLD):
        score = curve
    if score.endswith(("value_error", "q_error")):
        return ["gamma", "policy"]
    return ["gamma"] if score.endswith(("regret", "_value")) else []


def require_known(seeds: list[Seed], key: str) -> None:
    finished = [seed for seed in seeds if seed.status == "finished"]
    known = {
        name
        for seed in finished
        for name, value in seed.result.items()
        if isinstance(value, int | float | None)
    }
    require(
        key in known or key == RETURN or not finished,
        f"score: no result.json has a number called '{key}'.{did_you_mean(key, known)}",
    )


def score_seeds(seeds: list[Seed], key: str, sign: int, tag: str) -> None:
    """Fill in `score`. `sign` is 1 where higher is better, and `tag` is the curve's."""
    is_of_training = key == ONLINE_RETURN or (key in curve_scores.KEYS and tag == TRAINING_RETURN)
    _mark_repeats([s for s in seeds if s.config and (s.status == "finished" or s.has_failed)])
    for seed in seeds:
        if seed.status == "finished":
            _score(seed, key, is_of_training)
    for own in grouped(seeds, lambda seed: seed.env).values():
        # Leaving a failed seed out would reward a setting for its worst results.
        failed = [seed for seed in own if seed.has_failed]
        scores = [seed.score for seed in own if seed.score is not None]
        hints = [hint for seed in failed for hint in _hints(seed, key, is_of_training)]
        last_place = _last_place(scores, hints, sign)
        for seed in failed:
            seed.score = last_place


def _score(seed: Seed, key: str, is_of_training: bool) -> None:
    value = seed.result.get(key)
    # What a seed earned while it explored is real, whatever its greedy policy would do.
    if seed.result.get("policy_value", 0) is None and not is_of_training:
        seed.status, seed.cause = NEVER_ENDS, "its greedy policy does not end every episode"
    elif key == STEPS_TO_THRESHOLD and value == math.inf:
        seed.status, seed.cause = NOT_REACHED, "its curve never reaches the threshold"
    elif is_of_training and value == -math.inf:
        seed.status, seed.cause = NEVER_ENDS, "no episode ended in training"
    elif value is None:
        seed.status, seed.cause = "unscored", f"its result.json has no {key}"
    elif not _is_number(value):
        seed.status, seed.cause = "diverged", f"its {key} is {value}"
    else:
        seed.score = float(value)


def _hints(seed: Seed, key: str, is_of_training: bool) -> list[float]:
    """What a failed seed is known to score: untrained, cut off, or with all its steps spent."""
    if key == STEPS_TO_THRESHOLD:
        return [seed.result["steps"]] if seed.status == NOT_REACHED else []
    if key != RETURN and not is_of_training:
        return []
    untrained = list(seed.scalars.get(TRAINING_RETURN, {}).values())[:1]
    measured = [seed.result.get(key)] if seed.status == NEVER_ENDS else untrained
    return [value for value in measured if value is not None and _is_number(value)]


def _last_place(scores: list[float], hints: list[float], sign: int) -> float | None:
    """One score for all the failed seeds of a task, no better than any seed that finished."""
    if not scores:
        return min(hints, key=lambda hint: sign * hint, default=None)
    worst, best = min(sign * x for x in scores), max(sign * x for x in scores)
    if poor := [sign * hint for hint in hints if sign * hint < best]:
        return sign * min(worst, *poor)
    # Nothing shows what failing costs, and the worst of the others may be a perfect score.
    return sign * (worst - (abs(worst) or best - worst or 1))


def _mark_repeats(seeds: list[Seed]) -> None:
    """A seed that ran twice is no more evidence than once."""
    for same in grouped(seeds, lambda seed: (seed.env, seed.setting, seed.number)).values():
        *earlier, latest = sorted(same, key=lambda seed: seed.written)
        for seed in earlier:
            seed.status, seed.cause = "repeated", f"{latest.folder} is a later run of this seed"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def scales_of(seeds: list[Seed], sign: int, reference: Path | None) -> dict[str, Scale]:
    given = _read_reference(reference) if reference else None
    scales = {}
    for env, own in grouped(seeds, lambda seed: seed.env).items():
        if given is None:
            # A failure must not stretch the scale, which would hide how the others differ.
            finished = [seed for seed in own if not seed.has_failed] or own
            scores = sorted(seed.score for seed in finished if seed.score is not None)[::sign]
            scales[env] = Scale(scores[0], scores[-1], lowest=0)
            continue
        name = env if env in given else own[0].config.get("env.id")
        require(name in given, f"{reference} has no row for {env}.{did_you_mean(env, given)}")
        scales[env] = given[str(name)]
        require(
            sign * (scales[env].one - scales[env].zero) > 0,
            f"{reference}: for {env}, high must be a better score than low",
        )
    return scales


def _read_reference(path: Path) -> dict[str, Scale]:
    sheet = read_sheet(path, required=("env", "low", "high"))
    return dict(zip(sheet.keys("env"), map(Scale, *sheet.numbers("low", "high")), strict=True))
