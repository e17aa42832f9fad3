"""`python -m dqn.train env=CartPole-v1`. The loop itself is in `dqn.loop`."""

import json
import statistics
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from dqn.common import cli, sweeps
from dqn.config import Config
from dqn.run.resume import resumed_config

DIVERGED_SCORE = -1e30  # below any return, yet a number that a search can rank and store


def job(composed: DictConfig) -> float:
    """One run, or one job of a sweep. Returns the score that a search maximises."""
    config = cli.typed(composed, Config)
    if config.resume:
        folder, preset = Path(config.resume).expanduser().absolute(), None
        config = resumed_config(folder, _given(composed))
    else:
        config.validate()
        folder = cli.output_folder()
        earlier = sweeps.earlier_attempt(folder, "dqn", asdict(config))
        if earlier == "finished":
            return _score(folder)
        preset = None if earlier else cli.preset_of(HydraConfig.get())

    # Only now, so that --help and a typo need not wait for torch.
    with cli.importing_for_good():
        from dqn.run import results, session

    side_by_side = sweeps.uses_plugin("launcher", "joblib")  # Their progress bars would collide.
    try:
        session.run(config, folder, preset, quiet=side_by_side)
    except results.Diverged:
        if not sweeps.uses_plugin("sweeper", "optuna"):
            raise
    if side_by_side:
        print(f"{folder.name}: finished, with a score of {_score(folder):.5g}", flush=True)
    return _score(folder)


def _score(folder: Path) -> float:
    """The interquartile mean of the seeds' final returns."""
    results = [json.loads(path.read_bytes()) for path in folder.glob("seed-*/result.json")]
    if any(result["status"] == "diverged" for result in results):
        return DIVERGED_SCORE
    scores, quarter = sorted(result["eval_return_mean"] for result in results), len(results) // 4
    return statistics.fmean(scores[quarter : len(scores) - quarter])


def _given(composed: DictConfig) -> dict[str, Any]:
    """The settings that the command line names, apart from `resume`."""
    keys = [sweeps.key_of(text) for text in HydraConfig.get().overrides.task]
    keys = [
        "env.id" if key == "env" else key for key in keys if key not in ("resume", "experiment")
    ]
    return {key: OmegaConf.select(composed, key) for key in keys}


if __name__ == "__main__":
    cli.run_command("config", job)
