"""The commands and Python examples of the README and the docs, run as typed."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import warm_python
from helpers import ENVIRON, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages take minutes, have a test of their own, or have no commands.
ELSEWHERE = {"benchmarks.md", "default-agent.md", "from-mc-to-dqn.md", "report.md"}
ELSEWHERE |= {"capture.md", "code-map.md"}
# A block that follows a paragraph of only `name`: is a file, which the reader saves.
BLOCK = re.compile(r"(?:^`([\w/.]+)`:\n\n)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SLOW = ("scripts/", "tensorboard", "runs/ablation", "tabular.figures")
PATH = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in ELSEWHERE], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    commands = []
    for name, language, text in BLOCK.findall(page.read_text()):
        if name:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        elif language == "python":
            commands.append(shlex.join(["python", "-c", text]))
        elif language in ("sh", "bash"):
            commands += [line for line in text.splitlines() if not any(w in line for w in SLOW)]
    assert commands
    for line in commands:
        options = {"cwd": tmp_path, "env": {**ENVIRON, "PATH": PATH}}
        words = shlex.split(line, comments=True)
        if words[:2] in (["python", "-m"], ["python", "-c"]) and page.name != "README.md":
            done = warm_python.run(words[1:], **options)
        else:
            done = subprocess.run(line, shell=True, capture_output=True, text=True, **options)
        assert done.returncode == 0, (line, done.stderr)


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "docs/examples/README.md"], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    targets = re.findall(r'(?:\]\(|src=")(?!https?:|#)([^)"#]+)', prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
