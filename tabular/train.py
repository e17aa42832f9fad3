"""`python -m tabular.train env=FrozenLake-v1 method=q_learning`."""

import os
import sys

from omegaconf import DictConfig

from dqn.common import cli, sweeps
from dqn.common.terminal import override
from dqn.search import sweeper
from tabular.config import Config, checked

_FILE_KEYS = ("env.id", "dataset", "policy", "behaviour", "initial_values", "prior_model")


def job(composed: DictConfig) -> float:
    """One run, or one job of a sweep. Returns the score that a search maximises."""
    config = checked(cli.typed(composed, Config))

    # Only now, so that --help and a typo need not wait for SciPy and Gymnasium.
    with cli.importing_for_good():
        from tabular.run import session

    env = config.env.id or None
    side_by_side = sweeps.uses_plugin("launcher", "joblib")  # Their progress bars would collide.
    return session.run(config, env, cli.output_folder(), side_by_side, sweeps.in_sweep()).score


def _for_hydra(word: str) -> str:
    if word == "experiment=tune":  # That file holds the ranges of dqn.
        return "experiment=tune_tabular"
    key, equals, value = word.partition("=")
    # Hydra would take env= for a choice among the presets in conf/env/, which are dqn's.
    key = "env.id" if key == "env" else key
    return (
        override(key, value)
        if key in _FILE_KEYS and os.path.exists(os.path.expanduser(value))
        else key + equals + value
    )


if __name__ == "__main__":
    sys.argv[1:] = map(_for_hydra, sys.argv[1:])
    sweeper.register()
    cli.run_command("tabular", job)
