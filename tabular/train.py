"""`python -m tabular.train env=FrozenLake-v1 method=q_learning`."""

import re
import sys

from omegaconf import DictConfig

from dqn.common import cli
from tabular.config import Config, checked


def job(composed: DictConfig) -> None:
    config = checked(cli.typed(composed, Config))

    # Only now, so that --help and a typo need not wait for SciPy and Gymnasium.
    with cli.importing_for_good():
        from tabular.problems.problem import problem_from
        from tabular.run import session

    problem = problem_from(config.env.id, config) if config.env.id else None
    session.run(config, problem, cli.output_folder())


if __name__ == "__main__":
    # Hydra would take env= for a choice among the presets in conf/env/, which are dqn's.
    sys.argv = [re.sub(r"^env=", "env.id=", argument) for argument in sys.argv]
    cli.run_command("tabular", job)
