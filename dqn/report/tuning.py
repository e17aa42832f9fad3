"""What a grid or a search shows: each agent at its best, and how its score depends on each key."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dqn.report import importance, intervals
from dqn.report.analysis import ALL, HIGHEST, Analysis
from dqn.report.designs import CHANGES, SEARCH, Family
from dqn.report.labels import grouped

SPLITS = 400
MOST_BINS = 5  # of a search's trials along one key
INTERVAL = ("iqm", "iqm_low", "iqm_high")


def optimism(
    candidates: Sequence[intervals.Strata], statistic: Callable[..., Any] = intervals.iqm
) -> float:
    """How much the first candidate's score owes to having been chosen as the highest.

    We choose again on two thirds of the seeds, many times over. On the other third, the choice
    does as well as any honest one, and the overall winner as well as it seems to.
    """
    if len(candidates) == 1:
        return 0.0
    if min(map(len, candidates[0])) < 2:
        return math.nan
    orders: dict[tuple[int, int], np.ndarray] = {}  # Settings share seeds, and so their luck.
    random, choosing, held_out = np.random.default_rng(0), [], []
    for strata in (each for each in candidates if min(map(len, each)) > 1):
        parts = []
        for env, scores in enumerate(strata):
            if (env, len(scores)) not in orders:
                orders[env, len(scores)] = random.random((SPLITS, len(scores))).argsort()
            shuffled = scores[orders[env, len(scores)]]
            parts.append(np.split(shuffled, [max(1, len(scores) // 3)], axis=-1))
        held_out.append(statistic(*(part[0] for part in parts)))
        choosing.append(statistic(*(part[1] for part in parts)))
    is_chosen = np.array(choosing) == np.max(choosing, axis=0)
    honest = np.average(held_out, axis=0, weights=is_chosen)
    return max(float((held_out[0] - honest).mean()), 0.0)


def tuned(analysis: Analysis) -> pd.DataFrame:
    rows = []
    for name in analysis.tables if analysis.sweeps else ():
        envs, sign = analysis.envs_of(name), analysis.sign_of(name)
        own = [row for family in analysis.families if (row := _best(analysis, family, name))]
        own.sort(key=lambda row: -sign * row["top_iqm" if math.isnan(row["iqm"]) else "iqm"])
        for row in own[1:]:
            # Any pair of the two agents' settings might have been the pair that is compared.
            pairs = math.comb(len(own), 2) * row["chosen_among"] * own[0]["chosen_among"]
            comparisons = pairs * analysis.weight_of(name)
            _, row["verdict"] = analysis.compare(
                row["setting"], own[0]["setting"], envs, comparisons
            )
        rows += own
    columns = ["env", "agent", "setting", "tried", "top_iqm", *INTERVAL, "estimated_on", "verdict"]
    return pd.DataFrame(rows, columns=columns)


def _best(analysis: Analysis, family: Family, name: str) -> dict[str, Any] | None:
    table, envs, sign = analysis.table(name), analysis.envs_of(name), analysis.sign_of(name)
    ranked = _ranked(analysis, family, name)
    row = {"env": name, "agent": family.name, "tried": len(family.points), "verdict": HIGHEST}
    row["top_iqm"] = table.iqm[ranked[0]] if ranked else math.nan
    if family.rerun in table.index:
        row |= {"setting": family.rerun, "chosen_among": 1, "estimated_on": "fresh seeds"}
        return row | table.loc[family.rerun, list(INTERVAL)].to_dict()
    if not ranked:
        return None
    strata = [[sign * x for x in analysis.strata(each, envs, name == ALL)] for each in ranked]
    bias, worst = optimism(strata), min(x.min() for own in strata for x in own)
    value, *ends = sign * table.loc[ranked[0], list(INTERVAL)].to_numpy(float)
    value, low = np.maximum([value - bias, min(ends) - bias], worst)
    # The hopeful end stays, since the winner may have been the best after all.
    ends = sorted([sign * low, sign * max(ends)])
    row |= {"setting": ranked[0], "chosen_among": len(ranked)}
    row["estimated_on"] = "held-out seeds" if len(ranked) > 1 else "its only setting"
    return row | dict(zip(INTERVAL, (sign * value, *ends), strict=True))


def per_env_tuning(analysis: Analysis) -> pd.DataFrame:
    rows, envs = [], analysis.pooled_envs

    def mean_iqm(*strata: np.ndarray) -> Any:
        return np.mean([intervals.iqm(each) for each in strata], axis=0)

    def best(settings: list[str], envs: list[str]) -> tuple[str, float]:
        strata = {each: analysis.strata(each, envs, normalized=True) for each in settings}
        ranked = sorted(settings, key=lambda each: -mean_iqm(*strata[each]))
        bias = optimism([strata[each] for each in ranked], mean_iqm)
        worst = min(x.min() for own in strata.values() for x in own)
        return ranked[0], np.maximum(mean_iqm(*strata[ranked[0]]) - bias, worst)

    for family in analysis.sweeps if len(envs) > 1 else ():
        if settings := _ranked(analysis, family, ALL):
            setting, one = best(settings, envs)
            each = np.mean([best(settings, [env])[1] for env in envs])
            rows.append([family.name, setting, one, each, each - one])
    return pd.DataFrame(rows, columns=["agent", "setting", "one_setting", "per_env", "gain"])


def sensitivity(analysis: Analysis) -> pd.DataFrame:
    rows = []
    for family in analysis.families:
        along = _trials_along if family.design == SEARCH else _settings_along
        for key in family.keys:
            for name in analysis.tables:
                points = list(along(analysis, family, key, name))
                if len(points) >= (3 if family.design == CHANGES else 2):
                    rows += [[name, family.name, key, *point] for point in points]
    return pd.DataFrame(rows, columns=["env", "agent", "key", "value", "setting", *INTERVAL])


def slice_of(analysis: Analysis, family: Family, keys: Sequence[str], name: str) -> list[str]:
    """The settings that differ only in `keys`: the fullest such set, through the best setting."""
    others = [key for key in family.keys if key not in keys]
    slices = grouped(
        _ranked(analysis, family, name), lambda each: tuple(map(family.points[each].get, others))
    )
    return max(slices.values(), key=len, default=[])


def _settings_along(analysis: Analysis, family: Family, key: str, name: str) -> Iterator[tuple]:
    values, table = family.numbers(key), analysis.table(name)
    settings = [each for each in slice_of(analysis, family, [key], name) if each in values]
    for setting in sorted(settings, key=values.__getitem__):
        yield values[setting], setting, *(table.at[setting, column] for column in INTERVAL)


def _trials_along(analysis: Analysis, family: Family, key: str, name: str) -> Iterator[tuple]:
    """No two trials differ in one key alone, so each point sums up the trials near one value."""
    values = pd.Series(family.numbers(key), dtype=float)
    values = values[values.index.isin(analysis.table(name).index)]
    bins = values
    if values.nunique() > MOST_BINS + 1:
        bins = pd.qcut(values, min(MOST_BINS, len(values) // 3), labels=False, duplicates="drop")
    for _, own in values.groupby(bins):
        scores = analysis.table(name).iqm[own.index].to_numpy()
        estimate = intervals.bootstrap(intervals.iqm, [scores], analysis.config.confidence)
        yield own.median(), None, *estimate


def importances(analysis: Analysis) -> pd.DataFrame:
    rows = []
    for family in (each for each in analysis.sweeps if each.design == SEARCH):
        table, sign = analysis.table(analysis.headline), analysis.sign_of(analysis.headline)
        finished = _ranked(analysis, family, analysis.headline)
        # Pruning found these poor. Without them, a key that ruins a trial would seem harmless.
        pruned = [each for each in family.points if each in analysis.pruned - set(finished)]
        if len(finished + pruned) >= importance.FEWEST_TRIALS:
            merits = np.array([*sign * table.iqm[finished], *[-np.inf] * len(pruned)])
            points = [family.points[each] for each in finished + pruned]
            shares = importance.importances(points, merits).items()
            rows += [[family.name, *each] for each in sorted(shares, key=lambda each: -each[1])]
    return pd.DataFrame(rows, columns=["agent", "key", "importance"])


def _ranked(analysis: Analysis, family: Family, name: str) -> list[str]:
    return [setting for setting in analysis.table(name).index if setting in family.points]
