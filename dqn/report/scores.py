"""Which seeds count, with what score, and how scores are put on one scale."""

import csv
import math
from pathlib import Path
from typing import Any, NamedTuple

from dqn.common.errors import UserError, did_you_mean, require
from dqn.common.files import read_text
from dqn.report.grouping import grouped
from dqn.report.reading import Seed

RETURN = "eval_return_mean"
TRAINING_RETURN = "episode/return"


class Scale(NamedTuple):
    """The scores that count as 0 and as 1."""

    zero: float
    one: float

    def __call__(self, scores: Any) -> Any:
        if self.one == self.zero:  # Every seed has the best score.
            return scores * 0 + 1
        return (scores - self.zero) / (self.one - self.zero)


def lower_is_better(score: str) -> bool:
    return score.endswith(("regret", "error", "seconds"))


def score_seeds(seeds: list[Seed], key: str, sign: int) -> None:
    """Fill in `score`. `sign` is 1 where higher is better, and -1 where lower is."""
    finished = [seed for seed in seeds if seed.status == "finished"]
    known = {name for seed in finished for name, value in seed.result.items() if _is_number(value)}
    require(
        key in known or key == RETURN or not finished,
        f"score: no result.json has a number called '{key}'.{did_you_mean(key, known)}",
    )
    _mark_repeats([seed for seed in seeds if seed.status in ("finished", "diverged")])
    for own in grouped(seeds, lambda seed: seed.env).values():
        for seed in own:
            if seed.status == "finished" and _is_number(seed.result.get(key)):
                seed.score = float(seed.result[key])
            elif seed.status == "finished":
                seed.status, seed.cause = "unscored", f"its result.json has no {key}"
        scores = [seed.score for seed in own if seed.score is not None]
        # Leaving a diverged seed out would reward a setting for its worst failures.
        for seed in own:
            if seed.status == "diverged":
                curve = seed.scalars.get(TRAINING_RETURN, {}) if key == RETURN else {}
                untrained = list(curve.values())[:1]
                seed.score = min(scores + untrained, key=lambda x: sign * x, default=None)


def _mark_repeats(seeds: list[Seed]) -> None:
    """A seed that ran twice is no more evidence than once."""
    for same in grouped(seeds, lambda seed: (seed.env, seed.setting, seed.number)).values():
        *earlier, latest = sorted(same, key=lambda seed: seed.written)
        for seed in earlier:
            seed.status, seed.cause = "repeated", f"{latest.folder} is a later run of this seed"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def scales_of(seeds: list[Seed], sign: int, reference: Path | None) -> dict[str, Scale]:
    given = _read_reference(reference.expanduser()) if reference else None
    scales = {}
    for env, own in grouped(seeds, lambda seed: seed.env).items():
        if given is None:
            scores = sorted(seed.score for seed in own if seed.score is not None)[::sign]
            scales[env] = Scale(scores[0], scores[-1])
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
    rows = csv.DictReader(read_text(path).splitlines(), skipinitialspace=True)
    try:
        scales = {row["env"]: Scale(float(row["low"]), float(row["high"])) for row in rows}
        require(all(math.isfinite(end) for scale in scales.values() for end in scale), "")
    except (KeyError, TypeError, ValueError, csv.Error):
        raise UserError(f"{path} must have the columns env,low,high, with finite numbers") from None
    return scales
