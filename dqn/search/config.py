"""The settings under `hydra.sweeper`. Their defaults are in conf/hydra/sweeper/search.yaml."""

from dataclasses import dataclass
from typing import Any

from dqn.common.errors import require_choice, require_range


@dataclass
class SamplerConfig:
    seed: int
    n_startup_trials: int
    begin_with_agent: bool


@dataclass
class SearchConfig:
    n_trials: int
    n_jobs: int
    prune: bool
    rerun_seeds: int
    max_failure_rate: float
    direction: str
    sampler: SamplerConfig
    params: dict[str, Any]

    def validate(self) -> None:
        for key in ("n_trials", "n_jobs", "rerun_seeds"):
            require_range(f"hydra.sweeper.{key}", getattr(self, key), 1)
        for key in ("seed", "n_startup_trials"):
            require_range(f"hydra.sweeper.sampler.{key}", getattr(self.sampler, key), 0)
        require_range("hydra.sweeper.max_failure_rate", self.max_failure_rate, 0, 1)
        require_choice("hydra.sweeper.direction", self.direction, ("maximize",))
