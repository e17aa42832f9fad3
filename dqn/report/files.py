"""Writes the page, the tables and the figures."""

import base64
import io
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd

from dqn.common.runs import atomic_write, write_errors
from dqn.report import drawing, figures, latex, sweep_figures, wording
from dqn.report.study import Study

FORMAT = 1  # of the tables and the page
FIGURES = "report_figures"
# Without dates, the same runs give the same files.
_METADATA: dict[str, Any] = {"png": {"Software": None}, "pdf": {"CreationDate": None}}


def write_report(report: Study, out: Path) -> list[Path]:
    out = out.expanduser()
    page, folder = out / "report.html", out / FIGURES
    tables = {
        "summary.csv": _csv(report.summary.assign(score=report.config.score)),
        "curves.csv": _csv(report.curves),
        "summary.tex": latex.table(report, report.summary, "setting"),
    }
    if len(report.tuned):
        tables["tuned.tex"] = latex.table(report, report.tuned, "agent")
    else:
        with write_errors(out):
            (out / "tuned.tex").unlink(missing_ok=True)
    for name, content in tables.items():
        _write(out / name, content.encode(errors="replace"))
    pictures = _write_figures(report, folder)
    template = resources.files("dqn.report").joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    html = environment.from_string(template).render(
        report=report, words=wording, pictures=pictures, format=FORMAT
    )
    _write(page, html.encode(errors="replace"))
    return [page, *(out / name for name in tables), *[folder] * bool(pictures)]


def _write_figures(report: Study, folder: Path) -> dict[str, tuple[drawing.Drawn, str]]:
    """Returns each figure with its PNG in base 64, so that the page needs no other file."""
    pictures = {}
    with matplotlib.rc_context(drawing.STYLE):
        for drawn in figures.draw_all(report):
            for kind, metadata in _METADATA.items():
                content = io.BytesIO()
                drawn.figure.savefig(content, format=kind, metadata=metadata)
                drawn.figure.set_layout_engine(None)  # Laying out again would double the time.
                _write(folder / f"{drawn.name}.{kind}", content.getvalue())
                if kind == "png":
                    pictures[drawn.name] = drawn, base64.b64encode(content.getvalue()).decode()
    with write_errors(folder):  # An earlier report's figure must not pass for this one's.
        for name in {*figures.NAMES, *sweep_figures.NAMES} - set(pictures):
            for kind in _METADATA:
                (folder / f"{name}.{kind}").unlink(missing_ok=True)
    return pictures


def _csv(frame: pd.DataFrame) -> str:
    frame = frame.assign(format=FORMAT)
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        frame[column] = frame[column].map(_as_text)
    return frame.rename(columns=_as_text).to_csv(index=False, lineterminator="\r\n")


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _write(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)
