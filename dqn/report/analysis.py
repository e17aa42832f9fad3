"""The report's numbers, as data frames."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from dqn.common.errors import UserError, did_you_mean, require
from dqn.common.files import read_text
from dqn.report import curve_scores, curves, intervals, reading, scores, significance
from dqn.report.config import ReportConfig
from dqn.report.designs import CHANGES, SEARCH
from dqn.report.grouping import name_seeds, typed
from dqn.report.labels import PER_ENV, differing, grouped, natural

ALL = "all"  # in place of an environment's name, for the normalised scores of several
TOO_FEW, UNCLEAR = "too few seeds", "no clear difference"
HIGHEST, TRIAL = "highest", "trial"
# Each is a column of the summary, whichever of them ranks the settings.
OTHER_SCORES = {
    "final_return": scores.RETURN,
    **{key: key for key in curve_scores.KEYS},
}
SUMMARY_COLUMNS = (
    *("env", "setting", "seeds", "diverged", "failed", "left_out", "iqm", "iqm_low", "iqm_high"),
    *("mean", "median", "min", "max", "enough_seeds"),
    *("p_improvement", "p_low", "p_high", "verdict", "baseline", "compared_with"),
    *("steps", "wall_seconds", *OTHER_SCORES),
)


class Analysis:
    """A table, here, is the summary's rows for one environment, or for ALL."""

    def __init__(self, config: ReportConfig) -> None:
        config.validate()
        self.config = config
        self.found = reading.read_seeds(config.folders, {*curves.TAGS, config.curve or ""})
        self.values, self.families, self.keys = name_seeds(
            self.found, config.by, config.ignore, scores.depends_on(config.score, config.curve)
        )
        self.tag = config.curve or curves.usual_tag(self.found)
        logged = {tag for seed in self.found if seed.result for tag in seed.scalars}
        require(
            not config.curve or self.tag in logged or not any(s.result for s in self.found),
            f"curve: no run has logged '{self.tag}'. TensorBoard shows the tags that they have",
        )
        self.sign = self._sign(config.score)
        self._score_seeds()

        counted = [seed for seed in self.found if seed.score is not None]
        self.groups = grouped(counted, lambda seed: (seed.env, seed.setting))
        self.scales = scores.scales_of(counted, self.sign, config.reference)
        self.envs = sorted(self.scales, key=natural)
        self.settings = sorted({setting for _, setting in self.groups}, key=natural)
        self.sweeps = [family for family in self.families if family.design != CHANGES]
        self.trials = {each for own in self.sweeps if own.design == SEARCH for each in own.points}
        self.pooled_envs = self._choose_pooled_envs()
        self.tables = [ALL] * (len(self.pooled_envs) > 1) + self.envs
        self.baseline = self._choose_baseline()  # empty if no setting has a claim to be it
        self.names = self._read_names(config.names) if config.names else {}

    @cached_property
    def seeds(self) -> pd.DataFrame:
        """A row for each seed: its status, score and result.json, and the settings that vary."""
        keys = [*differing(self.values.values()), *self.keys]
        rows = []
        for seed in self.found:
            score = np.nan if seed.score is None else seed.score
            row: dict[str, Any] = {"env": seed.env, "setting": seed.setting, "seed": seed.number}
            row |= {"status": seed.status, "cause": seed.cause, "score": score}
            is_scaled = seed.env in self.scales and seed.score is not None
            row["normalized"] = self.scales[seed.env](score) if is_scaled else score
            row["folder"] = str(seed.folder)
            more = {key: seed.config[key] for key in keys if key in seed.config} | seed.result
            rows.append(row | {key: value for key, value in more.items() if key not in row})
        return pd.DataFrame(rows).astype({"seed": "Int64"})

    @property
    def problems(self) -> pd.DataFrame:
        """The seeds that did not finish, or do not count."""
        columns = ["folder", "env", "setting", "seed", "status", "cause"]
        return self.seeds.loc[~self.seeds.status.isin(reading.AS_PLANNED), columns]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each environment and setting, best first. `env == "all"` is normalised."""
        rows = []
        for name in self.tables:
            own = [self._row(name, setting) for setting in self.settings_on(self.envs_of(name))]
            sign = self.sign_of(name)
            own.sort(key=lambda row: (-sign * row["iqm"], row["failed"] / row["seeds"]))
            self._judge(name, own)
            rows += own
        no_score = {"seeds": 0, "diverged": 0, "failed": 0, "enough_seeds": False}
        for (env, setting), seeds in self._left_out.items():
            if setting and (env, setting) not in self.groups:
                row = {"env": env, "setting": setting, "left_out": len(seeds), **no_score}
                row["verdict"] = "pruned" if setting in self.pruned else "no score"
                rows.append(row | _medians(seeds) | self._key_columns(seeds))
        return pd.DataFrame(rows, columns=[*SUMMARY_COLUMNS, *map(_column_for, self.keys)])

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each logged point of each seed that counts, with no smoothing."""
        seeds = [seed for own in self.groups.values() for seed in own]
        points = [curves.points(seed, self.tag) for seed in seeds]
        counts = [len(own["steps"]) for own in points]
        labels = [(seed.env, seed.setting, seed.number) for seed in seeds]
        frame = pd.DataFrame(labels, columns=["env", "setting", "seed"])
        frame = frame.loc[frame.index.repeat(counts)].reset_index(drop=True)
        for column in ("steps", "seconds", "value", "episodes"):
            frame[column] = np.concatenate([[], *(own[column] for own in points)])
        return frame.astype({"steps": int}).assign(tag=self.tag)

    @cached_property
    def pruned(self) -> set[str]:
        return {seed.setting for seed in self.found if seed.status == reading.PRUNED}

    @property
    def headline(self) -> str:
        """The table that ranks the settings."""
        return self.pooled_envs[0] if len(self.pooled_envs) == 1 else ALL

    @cached_property
    def shown(self) -> list[str]:
        """The settings of the figures: the baseline, each sweep's best, then the best others."""
        rows = self.summary[self.summary.seeds > 0]
        ranked = dict.fromkeys([*rows.setting[rows.env == self.headline], *rows.setting])
        tops = [
            own.rerun if own.rerun in ranked else next((x for x in ranked if x in own.points), "")
            for own in self.sweeps
        ]
        wanted = [each for each in dict.fromkeys([self.baseline, *tops, *ranked]) if each]
        chosen = wanted[: self.config.top]
        return sorted(chosen, key=lambda each: (each != self.baseline, *_fewest_changes(each)))

    @cached_property
    def ranked(self) -> list[str]:
        """Those of `shown` that have scores on all the pooled environments."""
        complete = self.settings_on(self.pooled_envs)
        return [setting for setting in self.shown if setting in complete]

    def table(self, name: str) -> pd.DataFrame:
        """The rows that have a score, under their settings."""
        return self._tables.get(name, self.summary.iloc[:0])

    def envs_of(self, table: str) -> list[str]:
        return self.pooled_envs if table == ALL else [table]

    def sign_of(self, table: str) -> int:
        return 1 if table == ALL else self.sign

    def weight_of(self, table: str) -> int:
        """The headline gets half the chance of a false verdict, and the others share the rest."""
        if len(self.tables) == 1:
            return 1
        return 2 if table == self.headline else 2 * (len(self.tables) - 1)

    def name_of(self, label: str) -> str:
        """The user's words for a setting, an agent, a key or an environment."""
        agent, space, changes = label.partition(" ")
        if label in self.names or agent in self.settings:
            return self.names.get(label, label)
        return self.names.get(agent, agent) + space + changes

    def settings_on(self, envs: Sequence[str]) -> list[str]:
        """The settings that have scores on every one of `envs`."""
        return [each for each in self.settings if all((env, each) in self.groups for env in envs)]

    def strata(self, setting: str, envs: Sequence[str], normalized: bool) -> list[np.ndarray]:
        raw = {env: np.array([seed.score for seed in self.groups[env, setting]]) for env in envs}
        return [self.scales[env](own) if normalized else own for env, own in raw.items()]

    def compare(
        self, setting: str, other: str, envs: Sequence[str] | None = None, comparisons: int = 1
    ) -> tuple[intervals.Estimate, str]:
        """The probability that `setting` improves on `other`, and what may be concluded if this
        is one of so many `comparisons`.
        """
        envs = envs or [
            env for env in self.envs if {(env, setting), (env, other)} <= self.groups.keys()
        ]
        is_known = all((env, each) in self.groups for env in envs for each in (setting, other))
        require(envs and is_known, f"'{setting}' and '{other}' have no scores to compare")
        ours, theirs = ([self._order(each, env) for env in envs] for each in (setting, other))
        p = intervals.improvement(ours, theirs, self.config.confidence)
        if not (intervals.enough_seeds(ours) and intervals.enough_seeds(theirs)):
            return p, TOO_FEW
        if p.low <= 0.5 <= p.high:
            return p, UNCLEAR
        if comparisons > 1:
            pair = (setting, other) if p.value > 0.5 else (other, setting)
            higher, lower = (self.strata(each, envs, normalized=True) for each in pair)
            by_gap = significance.gap_test(higher, lower, [self._variances[env] for env in envs])
            by_rank = significance.rank_test(p.value, ours, theirs)
            if 2 * comparisons * min(by_gap, by_rank) > 1 - self.config.confidence:  # Bonferroni
                return p, UNCLEAR
        return p, "better" if p.value > 0.5 else "worse"

    def _sign(self, score: str) -> int:
        lower = self.config.lower_is_better if score == self.config.score else None
        if lower is None:
            lower = scores.lower_is_better(self.tag if score == curve_scores.AUC else score)
        return -1 if lower else 1

    def _score_seeds(self) -> None:
        tag_sign = self._sign(curve_scores.AUC)
        curves.fill_gaps(self.found, self.tag, tag_sign)
        curve_scores.add_curve_scores(self.found, self.tag, tag_sign, self.config.threshold)
        scores.require_known(self.found, self.config.score)
        self._other_scores = {}
        for column, key in OTHER_SCORES.items():
            copies = [replace(seed) for seed in self.found]  # Who has failed depends on the score.
            scores.score_seeds(copies, key, self._sign(key), self.tag)
            measured = {seed.env for seed in copies if seed.result.get(key) is not None}
            counted = (seed for seed in copies if seed.score is not None and seed.env in measured)
            self._other_scores[column] = grouped(counted, lambda seed: (seed.env, seed.setting))
        scores.score_seeds(self.found, self.config.score, self.sign, self.tag)

    @cached_property
    def _tables(self) -> dict[Any, pd.DataFrame]:
        scored = self.summary[self.summary.seeds > 0]
        return {name: own.set_index("setting") for name, own in scored.groupby("env")}

    @cached_property
    def _left_out(self) -> dict[tuple[str, str], list[reading.Seed]]:
        unscored = (seed for seed in self.found if seed.score is None)
        return grouped(unscored, lambda seed: (seed.env, seed.setting))

    @cached_property
    def _variances(self) -> dict[str, float]:
        """The usual variance of a setting's normalised scores in each environment."""
        variances = {}
        for env in self.envs:
            strata = [self.strata(each, [env], True)[0] for each in self.settings_on([env])]
            variances[env] = float(np.median([x.var(ddof=1) for x in strata if len(x) > 1] or 0))
        return variances

    def _order(self, setting: str, env: str) -> np.ndarray:
        """Numbers in the order of the seeds' merit: a failure loses to any seed that finished."""
        own = self.groups[env, setting]
        (raw,) = self.strata(setting, [env], normalized=False)
        return np.where([seed.has_failed for seed in own], -np.inf, self.sign * raw)

    def _row(self, name: str, setting: str) -> dict[str, Any]:
        envs = self.envs_of(name)
        seeds = [seed for env in envs for seed in self.groups[env, setting]]
        strata = self.strata(setting, envs, normalized=name == ALL)
        iqm = intervals.bootstrap(intervals.iqm, strata, self.config.confidence)
        pooled = np.concatenate(strata)
        row = {
            "env": name,
            "setting": setting,
            "seeds": len(seeds),
            "diverged": sum(seed.status == "diverged" for seed in seeds),
            "failed": sum(seed.has_failed for seed in seeds),
            "left_out": sum(len(self._left_out.get((env, setting), ())) for env in envs),
            **dict(zip(("iqm", "iqm_low", "iqm_high"), iqm, strict=True)),
            "mean": intervals.mean(*strata),
            "median": np.median(pooled),
            "min": pooled.min(),
            "max": pooled.max(),
            "enough_seeds": intervals.enough_seeds(strata),
        }
        for column, groups in self._other_scores.items():
            if own := groups.get((name, setting)):
                row[column] = intervals.iqm(np.array([seed.score for seed in own]))
        return row | _medians(seeds) | self._key_columns(seeds)

    def _key_columns(self, seeds: list[reading.Seed]) -> dict[str, Any]:
        columns = {}
        for key in self.keys:
            own = [seed.config.get(key, seed.origin.get(key)) for seed in seeds]
            value = typed(own[0]) if isinstance(own[0], list | dict) else own[0]
            columns[_column_for(key)] = value if own.count(own[0]) == len(own) else PER_ENV
        return columns

    def _judge(self, name: str, rows: list[dict[str, Any]]) -> None:
        """Give each row its verdict: against the baseline or, without one, the highest row."""
        here = [row["setting"] for row in rows]
        baseline = self.baseline if self.baseline in here else self._natural_baseline(here)
        # A trial's seeds have steered the search, so they are no evidence for a verdict.
        judged = [each for each in here if each == baseline or each not in self.trials]
        other = baseline or next(iter(judged), "")
        # Any two settings might have come out as the highest and the one compared with it.
        comparisons = len(judged) - 1 if baseline else math.comb(len(judged), 2)
        comparisons *= self.weight_of(name)
        for row in rows:
            row["baseline"], setting = baseline or None, row["setting"]
            if setting == other:
                row["verdict"] = "baseline" if baseline else HIGHEST if comparisons else "-"
            elif setting in self.trials:
                row["verdict"] = TRIAL
            else:
                p, row["verdict"] = self.compare(setting, other, self.envs_of(name), comparisons)
                row |= zip(("p_improvement", "p_low", "p_high"), p, strict=True)
                row["compared_with"] = other

    def _choose_pooled_envs(self) -> list[str]:
        """Settings can be ranked only on the same environments: take the largest such block."""

        def size(envs: tuple[str, ...]) -> tuple[int, ...]:
            count = len(self.settings_on(envs))
            # Many trials may have been pruned after their first environment.
            return count > 1, len(envs) * bool(self.pruned), count * len(envs), len(envs)

        own = (tuple(e for e in self.envs if (e, each) in self.groups) for each in self.settings)
        blocks = dict.fromkeys([*own, *((env,) for env in self.envs)])
        return list(max(blocks, key=size, default=()))

    def _natural_baseline(self, settings: list[str]) -> str:
        """No corner of a grid is a baseline, and neither is one of several agents beside it."""
        swept = {each for family in self.sweeps for each in (*family.points, family.rerun)}
        fixed = sorted(set(settings) - swept, key=natural)
        centres = {family.centre for family in self.families if family.design == CHANGES}
        plainest = min(fixed, key=lambda each: _plainness(each, each in centres), default="")
        return plainest if len(fixed) in (1, len(settings)) or _is_classic(plainest) else ""

    def _choose_baseline(self) -> str:
        wanted = self.config.baseline
        if wanted is None or not self.settings:
            return self._natural_baseline(self.settings_on(self.pooled_envs))
        if wanted in self.settings:
            return wanted
        matches = [each for each in self.settings if set(wanted.split()) <= set(each.split())]
        if len(matches) != 1:
            raise UserError(
                f"baseline={wanted} must name one of: {'; '.join((matches or self.settings)[:20])}."
                + did_you_mean(wanted, self.settings)
            )
        return matches[0]

    def _read_names(self, path: Path) -> dict[str, str]:
        try:  # as text, or the name No would become False
            root = yaml.compose(read_text(path.expanduser()).replace("\N{NO-BREAK SPACE}", " "))
            pairs = [(label.value.strip(), name.value.strip()) for label, name in root.value]
        except (AttributeError, TypeError, ValueError, yaml.YAMLError):
            raise UserError(f"{path} must hold lines of label: name") from None
        known = [*self.settings, *(own.name for own in self.families), *self.keys, *self.envs]
        counts = Counter(label for label, _ in pairs)
        for label, name in pairs:
            near = did_you_mean(label, known)
            require(label in known, f"{path}: no setting is labelled '{label}'.{near}")
            require(name and counts[label] == 1, f"{path}: give '{label}' one name")
        return dict(pairs)


def _medians(seeds: list[reading.Seed]) -> dict[str, Any]:
    known = {
        key: [seed.result[key] for seed in seeds if seed.result.get(key) is not None]
        for key in ("steps", "wall_seconds")
    }
    return {key: np.median(values) for key, values in known.items() if values}


def _column_for(key: str) -> str:
    return f"config.{key}" if key in SUMMARY_COLUMNS else key


def _fewest_changes(label: str) -> tuple[int, list[Any]]:
    return label.count("="), natural(label)


def _is_classic(label: str) -> bool:
    return label.partition(" ")[0] in ("vanilla", "q_learning")


def _plainness(label: str, is_centre: bool) -> tuple[bool, int, int]:
    return not _is_classic(label), 0 if is_centre else label.count("="), label.count("=false")
