"""`python -m dqn.train env=CartPole-v1`. The loop itself is in `dqn.loop`."""

from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from dqn.common import cli
from dqn.config import Config
from dqn.run.resume import resumed_config


def job(composed: DictConfig) -> None:
    config = cli.typed(composed, Config)
    if config.resume:
        folder, preset = Path(config.resume).expanduser().absolute(), None
        config = resumed_config(folder, _given(composed))
    else:
        folder, preset = cli.output_folder(), cli.preset_of(HydraConfig.get())
        config.validate()

    # Only now, so that --help and a typo need not wait for torch.
    with cli.importing_for_good():
        from dqn.run import session

    session.run(config, folder, preset)


def _given(composed: DictConfig) -> dict[str, Any]:
    """The settings that the command line names, apart from `resume`."""
    keys = [text.partition("=")[0].lstrip("+~") for text in HydraConfig.get().overrides.task]
    keys = ["env.id" if key == "env" else key for key in keys if key != "resume"]
    return {key: OmegaConf.select(composed, key) for key in keys}


if __name__ == "__main__":
    cli.run_command("config", job)
