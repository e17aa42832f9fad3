"""From a folder of runs to tables, figures and a page. Nothing here imports torch."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dqn.report.report import Report


def load(runs: str | os.PathLike | Sequence[str | os.PathLike], **options: Any) -> "Report":
    """Read and compare the runs under a folder, or several. `options` are the command's keys."""
    # Only now, so that --help need not wait for SciPy and pandas.
    from dqn.common.cli import typed
    from dqn.report.config import ReportConfig
    from dqn.report.report import Report

    folders = [runs] if isinstance(runs, str | os.PathLike) else runs
    return Report(typed({"runs": [os.fspath(each) for each in folders], **options}, ReportConfig))
