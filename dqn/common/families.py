"""Which suite an id belongs to. It needs no Gymnasium, as presets are chosen before that loads."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path


def family_of(env_id: str) -> str:
    """The id's namespace, or the suite of an id that has none. Empty for any other."""
    module, _, name = env_id.rpartition(":")
    if task := bsuite_id(env_id):
        return "bsuite_deep_sea" if task.startswith("deep_sea") else "bsuite"
    if name.startswith("popgym-"):
        return "popgym"
    if namespace := name.rpartition("/")[0]:
        return namespace
    if module == "ale_py" or (not module and _is_atari(name)):
        return "ALE"
    return "MiniGrid" if name.startswith(("MiniGrid-", "BabyAI-")) else ""


def bsuite_id(env_id: str) -> str | None:
    """bsuite's ids are an experiment and a number, as catch/0. bsuite/catch/0 is the same."""
    found = re.fullmatch(r"(?:bsuite/)?([a-z_]+/\d+)", env_id)
    return found[1] if found else None


def sticky_action_probability(env_id: str) -> float:
    """An Atari id's version says whether actions stick: in v0 and v5 they do, in v4 not."""
    name = env_id.rpartition(":")[2]
    is_v4 = name.endswith("-v4") or not re.search(r"/|-v\d+$", name)  # the latest without ALE/
    return 0.0 if is_v4 else 0.25


def _is_atari(name: str) -> bool:
    """The ids from before the ALE namespace, such as Pong-v4 and PongNoFrameskip-v4."""
    if spec := getattr(sys.modules.get("gymnasium"), "registry", {}).get(name):
        return str(spec.entry_point).startswith("ale_py.")  # The user may have a Pong-v0 too.
    game = re.sub(r"-v[04]$", "", name)
    if game.endswith("NoFrameskip"):
        return True
    package = find_spec("ale_py")
    roms = Path(str(package.origin)).parent.glob("roms/*.bin") if package else ()
    return any(game == rom.stem.title().replace("_", "") for rom in roms)
