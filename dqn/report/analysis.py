"""The report's numbers, as data frames."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from dqn.common.errors import UserError, did_you_mean, require
from dqn.common.files import read_text
from dqn.report import curves, intervals, reading, scores
from dqn.report.config import ReportConfig
from dqn.report.grouping import differing, grouped, name_seeds, natural

ALL = "all"  # in place of an environment's name, for the normalised scores of several
TOO_FEW = "too few seeds"
SUMMARY_COLUMNS = (
    *("env", "setting", "seeds", "diverged", "failed", "left_out", "iqm", "iqm_low", "iqm_high"),
    *("mean", "median", "min", "max", "enough_seeds"),
    *("p_improvement", "p_low", "p_high", "verdict", "baseline", "steps", "wall_seconds"),
)


class Report:
    """`print` it, `write` it, or take its frames: `seeds`, `summary`, `curves` and `problems`."""

    def __init__(self, config: ReportConfig) -> None:
        config.validate()
        self.config = config
        lower = config.lower_is_better
        self.sign = -1 if (scores.lower_is_better(config.score) if lower is None else lower) else 1
        tags = {reading.TRAINING_RETURN, reading.CLOCK, config.curve or reading.GREEDY_RETURN}
        self.found = reading.read_seeds(config.folders, tags)
        self.values = name_seeds(
            self.found, config.by, config.ignore, scores.depends_on(config.score)
        )
        scores.score_seeds(self.found, config.score, self.sign)

        counted = [seed for seed in self.found if seed.score is not None]
        self.groups = grouped(counted, lambda seed: (seed.env, seed.setting))
        self.scales = scores.scales_of(counted, self.sign, config.reference)
        self.envs = sorted(self.scales, key=natural)
        self.settings = sorted({setting for _, setting in self.groups}, key=natural)
        self.pooled_envs = self._choose_pooled_envs()
        self.baseline = self._choose_baseline()
        self.names = self._read_names(config.names) if config.names else {}
        self.tag = config.curve or curves.usual_tag(counted)
        require(
            not (config.curve and counted) or any(self.tag in seed.scalars for seed in counted),
            f"curve: no run has logged '{self.tag}'. TensorBoard shows the tags that they have",
        )

    @cached_property
    def seeds(self) -> pd.DataFrame:
        """A row for each seed: its status, score and result.json, and the settings that vary."""
        keys = differing(self.values.values())
        rows = []
        for seed in self.found:
            score = np.nan if seed.score is None else seed.score
            row: dict[str, Any] = {"env": seed.env, "setting": seed.setting, "seed": seed.number}
            row |= {"status": seed.status, "cause": seed.cause, "score": score}
            row["normalized"] = self.scales[seed.env](score) if seed.env in self.scales else score
            row["folder"] = str(seed.folder)
            more = {key: seed.config[key] for key in keys if key in seed.config} | seed.result
            rows.append(row | {key: value for key, value in more.items() if key not in row})
        return pd.DataFrame(rows).astype({"seed": "Int64"})

    @property
    def problems(self) -> pd.DataFrame:
        """The seeds that did not finish, or do not count."""
        columns = ["folder", "env", "setting", "seed", "status", "cause"]
        return self.seeds.loc[self.seeds.status != "finished", columns]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each environment and setting, best first. `env == "all"` is normalised."""
        rows = []
        left_out = Counter((seed.env, seed.setting) for seed in self.found if seed.score is None)
        for name in [ALL] * (len(self.pooled_envs) > 1) + self.envs:
            envs = self.pooled_envs if name == ALL else [name]
            here = self.settings_on(envs)
            baseline = self.baseline if self.baseline in here else min(here, key=_plainness)
            own = [self._row(name, envs, setting, baseline, left_out) for setting in here]
            sign = 1 if name == ALL else self.sign
            rows += sorted(own, key=lambda row: (-sign * row["iqm"], row["failed"] / row["seeds"]))
        no_score = {
            "seeds": 0,
            "diverged": 0,
            "failed": 0,
            "enough_seeds": False,
            "verdict": "no score",
        }
        for (env, setting), count in left_out.items():
            if setting and (env, setting) not in self.groups:
                rows.append({"env": env, "setting": setting, "left_out": count, **no_score})
        return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each logged point of each seed that counts, with no smoothing."""
        frames = [
            pd.DataFrame(
                {"env": env, "setting": setting, "seed": seed.number}
                | curves.points(seed, self.tag)
            )
            for (env, setting), own in self.groups.items()
            for seed in own
        ]
        columns = ["env", "setting", "seed", "steps", "seconds", "value"]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=columns)

    @property
    def headline(self) -> str:
        """The `env` of the summary's rows that rank the settings."""
        return self.pooled_envs[0] if len(self.pooled_envs) == 1 else ALL

    @cached_property
    def shown(self) -> list[str]:
        """The settings of the figures: the baseline, then the best others, least changed first."""
        rows = self.summary[self.summary.seeds > 0]
        ranked = dict.fromkeys([*rows.setting[rows.env == self.headline], *rows.setting])
        others = [setting for setting in ranked if setting != self.baseline][: self.config.top - 1]
        return [self.baseline, *sorted(others, key=_fewest_changes)] if ranked else []

    @cached_property
    def ranked(self) -> list[str]:
        """Those of `shown` that have scores on all the pooled environments."""
        complete = self.settings_on(self.pooled_envs)
        return [setting for setting in self.shown if setting in complete]

    def settings_on(self, envs: Sequence[str]) -> list[str]:
        """The settings that have scores on every one of `envs`."""
        return [each for each in self.settings if all((env, each) in self.groups for env in envs)]

    def strata(self, setting: str, envs: Sequence[str], normalized: bool) -> list[np.ndarray]:
        raw = {env: np.array([seed.score for seed in self.groups[env, setting]]) for env in envs}
        return [self.scales[env](own) if normalized else own for env, own in raw.items()]

    def compare(
        self, setting: str, other: str, envs: Sequence[str] | None = None
    ) -> tuple[intervals.Estimate, str]:
        """The probability that `setting` improves on `other`, and what may be concluded."""
        envs = envs or [
            env for env in self.envs if {(env, setting), (env, other)} <= self.groups.keys()
        ]
        is_known = all((env, each) in self.groups for env in envs for each in (setting, other))
        require(envs and is_known, f"'{setting}' and '{other}' have no scores to compare")
        ours, theirs = ([self._order(each, env) for env in envs] for each in (setting, other))
        p = intervals.improvement(ours, theirs, self.config.confidence)
        if not (intervals.enough_seeds(ours) and intervals.enough_seeds(theirs)):
            return p, TOO_FEW
        return p, "better" if p.low > 0.5 else "worse" if p.high < 0.5 else "no clear difference"

    def write(self, out: str | os.PathLike | None = None) -> list[Path]:
        """Write report.html, summary.csv and the figures. Returns where they are."""
        from dqn.report.files import write_report  # Only writing needs Matplotlib.

        return write_report(self, Path(out or self.config.out or self.config.folders[0]))

    def __str__(self) -> str:
        from dqn.report.wording import for_terminal

        return for_terminal(self)

    def _order(self, setting: str, env: str) -> np.ndarray:
        """Numbers in the order of the seeds' merit: a failure loses to any seed that finished."""
        own = self.groups[env, setting]
        (raw,) = self.strata(setting, [env], normalized=False)
        return np.where([seed.has_failed for seed in own], -np.inf, self.sign * raw)

    def _row(
        self, name: str, envs: list[str], setting: str, baseline: str, left_out: Counter
    ) -> dict[str, Any]:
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
            "left_out": sum(left_out[env, setting] for env in envs),
            **dict(zip(("iqm", "iqm_low", "iqm_high"), iqm, strict=True)),
            "mean": intervals.mean(*strata),
            "median": np.median(pooled),
            "min": pooled.min(),
            "max": pooled.max(),
            "enough_seeds": intervals.enough_seeds(strata),
            "verdict": "baseline",
            "baseline": baseline,
        }
        for key in ("steps", "wall_seconds"):
            row[key] = np.median([seed.result.get(key, np.nan) for seed in seeds])
        if setting != baseline:
            p, row["verdict"] = self.compare(setting, baseline, envs)
            row |= zip(("p_improvement", "p_low", "p_high"), p, strict=True)
        return row

    def _choose_pooled_envs(self) -> list[str]:
        """Settings can be ranked only on the same environments: take the largest such block."""

        def size(envs: tuple[str, ...]) -> tuple[bool, int, int]:
            count = len(self.settings_on(envs))
            return count > 1, count * len(envs), len(envs)

        own = (tuple(e for e in self.envs if (e, each) in self.groups) for each in self.settings)
        blocks = dict.fromkeys([*own, *((env,) for env in self.envs)])
        return list(max(blocks, key=size, default=()))

    def _choose_baseline(self) -> str:
        wanted = self.config.baseline
        if wanted is None or not self.settings:
            return min(self.settings_on(self.pooled_envs), key=_plainness, default="")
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
        try:
            names = yaml.safe_load(read_text(path.expanduser())).items()
        except (AttributeError, yaml.YAMLError):
            raise UserError(f"{path} must hold lines of label: name") from None
        for label, _ in names:
            near = did_you_mean(str(label), self.settings)
            require(label in self.settings, f"{path}: no setting is labelled '{label}'.{near}")
        return {label: str(name) for label, name in names}


def _fewest_changes(label: str) -> tuple[int, list[Any]]:
    return label.count("="), natural(label)


def _plainness(label: str) -> tuple[bool, int, int]:
    is_classic = label.partition(" ")[0] in ("vanilla", "q_learning")
    return not is_classic, label.count("="), label.count("=false")
