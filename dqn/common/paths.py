"""Paths on the command line, which Hydra's grammar would otherwise read as syntax."""

import os
import re

from dqn.common.terminal import quoted

PATH_KEYS = (
    *("resume", "dataset", "init_from", "run", "runs", "out", "reference"),
    *("hydra.run.dir", "hydra.sweep.dir"),
)
_ITEM = re.compile(r"""\s*(?:"(?:\\.|[^"])*"|'(?:\\.|[^'])*'|(?:\$\{[^}]*\}|[^,])+)""")


def for_hydra(key: str, value: str, is_sweep: bool) -> str:
    """`value` with each path in it quoted, and ~ as the home folder. Other values stay."""
    is_path = key.lstrip("+") in PATH_KEYS or re.match(r"""['"]?~/""", value)
    if not is_path or value in ("", "null") or re.fullmatch(r"choice\(.*\)", value):
        return value
    if os.path.exists(os.path.expanduser(value)):  # A sweep's folders have , in their names.
        return _one(value)
    if value[0] + value[-1] == "[]":
        return f"[{_several(value[1:-1])}]"
    return _several(value) if is_sweep and not key.startswith("hydra.") else _one(value)


def _several(text: str) -> str:
    return ",".join(_one(item.strip()) for item in _ITEM.findall(text))


def _one(text: str) -> str:
    if text == "null":
        return text
    if len(text) > 1 and text[0] == text[-1] in "'\"":  # already quoted for Hydra
        return text[0] + os.path.expanduser(text[1:-1]) + text[0]
    return quoted(os.path.expanduser(text))
