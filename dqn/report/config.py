"""Every setting of `python -m dqn.report`, with its default."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

from dqn.common.errors import require, require_range


@dataclass
class ReportConfig:
    runs: Any = None  # a folder, or a list of them
    out: str | None = None  # by default the first folder of runs
    baseline: str | None = None  # a setting's label; by default vanilla, or the least changed
    score: str = "eval_return_mean"  # or online_return, auc, steps_to_threshold, or any result
    threshold: Any = None  # for steps_to_threshold: a number, or one for each environment
    lower_is_better: bool | None = None  # by default true for regrets, errors and seconds
    curve: str | None = None  # any TensorBoard tag; by default the return in training
    reference: Path | None = None  # a CSV of env,low,high: the scores that count as 0 and 1
    by: list[str] = field(default_factory=list)  # more to tell settings apart: folder, commit
    ignore: list[str] = field(default_factory=list)  # keys that must not tell them apart
    names: Path | None = None  # a YAML file of label: name, for the figures
    confidence: float = 0.95
    top: int = 10  # settings in the figures: the baseline, and the best of the others

    @property
    def folders(self) -> list[Path]:
        given = self.runs if isinstance(self.runs, list) else [self.runs]
        return [Path(str(folder)).expanduser() for folder in given]

    def validate(self) -> None:
        require(self.runs not in (None, "", []), "name the folder to report on, as runs=FOLDER")
        for folder in self.folders:
            require(folder.is_dir(), f"runs={folder}: there is no such folder")
        require_range("confidence", self.confidence, 0.5, 0.999)
        require_range("top", self.top, 1)
        require(
            self.threshold is not None or self.score != "steps_to_threshold",
            "score=steps_to_threshold needs the value to reach, as threshold=475",
        )
        given = self.threshold.values() if isinstance(self.threshold, dict) else [self.threshold]
        require(
            self.threshold is None
            or all(type(x) in (int, float) and math.isfinite(x) for x in given),
            "threshold must be a number, or one for each environment: {CartPole-v1: 475, ...}",
        )


ConfigStore.instance().store("report_schema", ReportConfig)
