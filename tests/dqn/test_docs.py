"""The commands and Python examples of the README and the docs, run as typed."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from helpers import ENVIRON, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages take minutes, or have a test of their own.
ELSEWHERE = {"benchmarks.md", "extending.md", "from-mc-to-dqn.md", "report.md"}
SLOW = ("scripts/", "tensorboard", "runs/ablation", "tabular.figures")
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in ELSEWHERE], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    commands = []
    for language, text in re.findall(r"```(sh|bash|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            commands.append(shlex.join(["python", "-c", text]))
        else:
            commands += [line for line in text.splitlines() if not any(w in line for w in SLOW)]
    assert commands
    for line in commands:
        options = {"cwd": tmp_path, "env": {**ENVIRON, "PATH": PATH}, "text": True}
        done = subprocess.run(line, shell=True, capture_output=True, **options)
        assert done.returncode == 0, (line, done.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r'(?:\]\(|src=")(?!https?:|#)([^)"#]+)', page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
