"""Imports point one way, and only the builders read the whole config."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from helpers import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "dqn").rglob("*.py")
}


def imports(module):
    """(module, name) for each import of ours, those inside functions too."""
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "dqn":
            for name in node.names:
                inner = f"{node.module}.{name.name}"
                yield inner if inner in FILES else node.module, name.name


def test_neither_modules_nor_folders_import_each_other():
    for depth in (2, 9):
        graph = defaultdict(set)
        for module in FILES.keys() - {"dqn"}:
            for other, _ in imports(module):
                first, second = (".".join(x.split(".")[:depth]) for x in (module, other))
                graph[first] |= {second} - {first}
        assert len(list(TopologicalSorter(graph).static_order())) > 10  # A cycle raises.


def test_no_part_reads_the_whole_config():
    readers = {module for module in FILES if ("dqn.config", "Config") in set(imports(module))}
    assert all(
        x.startswith(("dqn.run.", "dqn.train", "dqn.evaluate", "dqn.report", "dqn.search"))
        for x in readers
    )
    assert {x for x in readers if x.startswith("dqn.run.")} == {
        f"dqn.run.{name}" for name in ("api", "build", "resume", "session", "set_up")
    }


def test_only_the_builder_knows_of_capture():
    users = {x for x in FILES for other, _ in imports(x) if other.startswith("dqn.capture")}
    assert {x for x in users if not x.startswith("dqn.capture")} == {"dqn.run.build"}
