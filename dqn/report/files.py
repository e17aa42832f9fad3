"""Writes report.html, summary.csv and the figures."""

import base64
import io
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from dqn.common.runs import atomic_write, write_errors
from dqn.report import figures, wording
from dqn.report.analysis import Report

FORMAT = 1  # of summary.csv and report.html
FIGURES = "report_figures"
# Without dates, the same runs give the same files.
_METADATA: dict[str, Any] = {"png": {"Software": None}, "pdf": {"CreationDate": None}}


def write_report(report: Report, out: Path) -> list[Path]:
    page, table, folder = (
        out.expanduser() / name for name in ("report.html", "summary.csv", FIGURES)
    )
    summary = report.summary.map(_as_text).assign(
        score=_as_text(report.config.score), format=FORMAT
    )
    _write(table, summary.to_csv(index=False, lineterminator="\r\n").encode())
    pictures = _write_figures(report, folder)
    template = resources.files("dqn.report").joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    html = environment.from_string(template).render(
        report=report, words=wording, pictures=pictures, format=FORMAT
    )
    _write(page, html.encode(errors="replace"))
    return [page, table, folder] if pictures else [page, table]


def _write_figures(report: Report, folder: Path) -> dict[str, tuple[figures.Drawn, str]]:
    """Returns each figure with its PNG in base 64, so that the page needs no other file."""
    pictures = {}
    with matplotlib.rc_context(figures.STYLE):
        for drawn in figures.draw_all(report):
            for kind, metadata in _METADATA.items():
                content = io.BytesIO()
                drawn.figure.savefig(content, format=kind, metadata=metadata)
                drawn.figure.set_layout_engine(None)  # Laying out again would double the time.
                _write(folder / f"{drawn.name}.{kind}", content.getvalue())
                if kind == "png":
                    pictures[drawn.name] = drawn, base64.b64encode(content.getvalue()).decode()
    with write_errors(folder):  # An earlier report's figure must not pass for this one's.
        for name in set(figures.NAMES) - set(pictures):
            for kind in _METADATA:
                (folder / f"{name}.{kind}").unlink(missing_ok=True)
    return pictures


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)
