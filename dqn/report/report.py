"""What `dqn.report.load` returns."""

import os
from pathlib import Path

from dqn.report import wording
from dqn.report.study import Study


class Report(Study):
    """`print` it, `write` it, or take its frames: `seeds`, `summary`, `curves` and the others."""

    def write(self, out: str | os.PathLike | None = None) -> list[Path]:
        """Write the page, the tables and the figures. Returns where they are."""
        from dqn.report.files import write_report  # Only writing needs Matplotlib.

        return write_report(self, Path(out or self.config.out or self.config.folders[0]))

    def __str__(self) -> str:
        return wording.for_terminal(self)
