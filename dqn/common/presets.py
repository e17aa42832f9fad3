"""`preset=false`: a Hydra group that lays the defaults over whatever the presets have set.

`env=` both names the task and chooses its preset, so Hydra cannot be told to leave the preset out.
"""

from typing import Any

from hydra.core.config_store import ConfigStore

from dqn.common.runs import OPEN_ENDED

KEPT = ("env", "agent")  # A preset's `env` section says which task it is, as Atari's wrappers do.


def register(defaults: dict[str, Any]) -> None:
    defaults = {key: value for key, value in defaults.items() if key not in KEPT}
    store = ConfigStore.instance().store
    store("emptied_by_no_preset", _emptied(defaults), package="_global_")
    store("true", {}, group="preset", package="_global_")
    first = {"defaults": ["/emptied_by_no_preset", "_self_"]}
    store("false", first | defaults, group="preset", package="_global_")


def as_choice(override: str) -> str:
    """Hydra would read preset=false as a boolean, and wants an option's name."""
    key, _, values = override.partition("=")
    if key != "preset":
        return override
    return "preset=" + ",".join(repr(x.strip("'\"").lower()) for x in values.split(","))


def as_typed(override: str) -> str:
    """Without the quotes that `as_choice` gave it."""
    return override.replace("'", "") if override.startswith("preset=") else override


def _emptied(section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Merging keeps a preset's entries in an open-ended dict, and an interpolation drops them."""
    emptied: dict[str, Any] = {}
    for key, value in section.items():
        if isinstance(value, dict):
            is_open = OPEN_ENDED.fullmatch(f"{prefix}{key}.name")
            emptied[key] = "${oc.create:{}}" if is_open else _emptied(value, f"{prefix}{key}.")
    return emptied
