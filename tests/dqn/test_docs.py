"""The commands and Python examples of the README and the docs, run as typed."""

import re
import shlex
import subprocess
import sys

import pytest
from helpers import ENVIRON, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages take minutes, or have a test of their own.
ELSEWHERE = {
    "benchmarks.md",
    "extending.md",
    "from-mc-to-dqn.md",
    "report.md",
    "tabular.md",
    "policies.md",
}
SLOW = ("scripts/", "tensorboard", "experiment=ablation", "runs/ablation")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name not in ELSEWHERE], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    commands = []
    for language, text in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            commands.append(["-c", text])
        else:
            quick = [line for line in text.splitlines() if not any(word in line for word in SLOW)]
            commands += [shlex.split(line, comments=True)[1:] for line in quick]
    assert commands
    for arguments in commands:
        line = [sys.executable, *arguments]
        done = subprocess.run(line, cwd=tmp_path, env=ENVIRON, capture_output=True, text=True)
        assert done.returncode == 0, (arguments, done.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r'(?:\]\(|src=")(?!https?:|#)([^)"#]+)', page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
