"""`python -m dqn.train env=CartPole-v1`. The loop itself is in `dqn.loop`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from dqn.common import cli, sweeps
from dqn.common.errors import require
from dqn.config import Config
from dqn.run.resume import resumed_config
from dqn.search import sweeper
from dqn.search.pruning import iqm

DIVERGED_SCORE = -1e30  # below any return, yet a number that a search can rank and store


def job(composed: DictConfig) -> float:
    """One run, or one job of a sweep. Returns the score that a search maximises."""
    config = cli.typed(composed, Config)
    if config.resume:
        folder, preset = Path(config.resume).expanduser().absolute(), None
        require(
            sweeps.in_sweep() or folder.resolve() == cli.output_folder().resolve(),
            "a resumed run stays in its own folder: leave out hydra.run.dir",
        )
        config = resumed_config(folder, _given())
    else:
        config.validate()
        if config.init_from and config.agent == "default":
            from dqn.run.warm_start import network_of

            config.network = network_of(config.init_from, config.network, _given())
        folder = cli.output_folder()
        if sweeps.in_sweep() and (folder / "config.yaml").exists():
            from dqn.envs.make import fixed_num_envs

            config.num_envs = fixed_num_envs(config.env) or config.num_envs  # as that job did
        earlier = sweeps.earlier_attempt(folder, "dqn", asdict(config))
        if earlier == "finished":
            return _score(folder, config)
        preset = None if earlier else cli.preset_of(HydraConfig.get())
        if earlier:  # It goes on as it began, even where a preset has gained a key since.
            config = resumed_config(folder, {key: composed[key] for key in sweeps.OPERATIONAL})

    # Only now, so that --help and a typo need not wait for torch.
    with cli.importing_for_good():
        from dqn.run import results, session

    side_by_side = sweeps.uses_plugin("launcher", "joblib")  # Their progress bars would collide.
    try:
        session.run(config, folder, preset, side_by_side, sweeper.callbacks_of_job())
    except results.Diverged:
        return _score(folder, config)
    score = _score(folder, config)
    if side_by_side and not sweeper.in_search():
        print(f"{folder.name}: finished, with a score of {score:.5g}", flush=True)
    return score


def _score(folder: Path, config: Config) -> float:
    """The interquartile mean of the seeds' final returns. A search outlives divergence."""
    results = [json.loads(path.read_bytes()) for path in folder.glob("seed-*/result.json")]
    if errors := [result["error"] for result in results if result["status"] == "diverged"]:
        allowed = config.allow_divergence or sweeper.in_search()
        require(allowed, "; ".join(sorted(errors)))
        return DIVERGED_SCORE
    return iqm(result["eval_return_mean"] for result in results)


def _given() -> dict[str, Any]:
    """The settings that the command line names, apart from `resume`."""
    overrides = OverridesParser.create().parse_overrides(list(HydraConfig.get().overrides.task))
    given = {each.key_or_group: each.value() for each in overrides}
    given.pop("resume", None)
    return {"env.id" if key == "env" else key: value for key, value in given.items()}


if __name__ == "__main__":
    sweeper.register()
    cli.run_command("config", job)
