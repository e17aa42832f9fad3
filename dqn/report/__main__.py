"""`python -m dqn.report runs=FOLDER`."""

import re
import sys

from omegaconf import DictConfig

from dqn.common import cli, terminal
from dqn.report.config import ReportConfig


def job(composed: DictConfig) -> None:
    config = cli.typed(composed, ReportConfig)
    config.validate()

    # Only now, so that --help and a typo need not wait for SciPy and pandas.
    with cli.importing_for_good():
        from dqn.report.report import Report

    report = Report(config)
    print(report, flush=True)
    print("\nWrote:", *(terminal.shown(path) for path in report.write()), sep="\n  ")


if __name__ == "__main__":
    # A label holds = and spaces, which Hydra would take for syntax.
    plain = re.compile(r"""^baseline=([^'"].*[= ].*)""")
    sys.argv = [plain.sub(lambda m: terminal.override("baseline", m[1]), word) for word in sys.argv]
    cli.run_command("report", job)
