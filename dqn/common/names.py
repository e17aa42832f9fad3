"""Turns a name in the config into the function or class that it stands for."""

import pkgutil
import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from dqn.common.errors import UserError, require, require_choice
from dqn.common.fingerprints import fingerprint, is_importable

# Objects passed from Python, which may have no importable name (a lambda, a notebook's class).
_passed: dict[str, Any] = {}
_DIGESTS = re.compile(r"<(\w*\.)?(?P<values>[0-9a-f]{8})\.[0-9a-f]{8}>_*$")


def name_of(thing: Any, taken: Collection[str] = ()) -> str:
    """A name to keep in the config, which `resolve` turns back into `thing` in this process.

    Where `module:name` does not say all, there follows `<arguments.values.code>`: a partial's
    words, and digests of the rest. `taken` holds the names of the config's other objects.
    """
    named = thing.func if isinstance(thing, partial) else thing
    named = named if hasattr(named, "__qualname__") else type(named)
    name = f"{getattr(named, '__module__', None) or 'builtins'}:{named.__qualname__}"
    if not is_importable(thing):
        bound = (*thing.args, *thing.keywords.values()) if isinstance(thing, partial) else ()
        words = [re.sub(r"\W", "_", x[:30]) for x in bound if isinstance(x, str)][:1]
        digests = fingerprint(thing, with_code=False)[:8], fingerprint(thing, with_code=True)[:8]
        name += f"<{'.'.join([*words, *digests])}>"
    while name in taken:
        name += "_"
    _passed[name] = thing
    return name


def may_replace(stored: Any, given: Any) -> bool:
    """Whether a resumed run may take the setting `given` for `stored`.

    An object's code may have been edited, as any module's may, but not the values bound to it.
    Runs of the first release recorded no digests.
    """
    if isinstance(stored, list) and isinstance(given, list):
        return len(stored) == len(given) and all(map(may_replace, stored, given))
    if isinstance(stored, dict) and isinstance(given, dict):
        return stored.keys() == given.keys() and all(
            may_replace(stored[k], given[k]) for k in given
        )
    if not (isinstance(stored, str) and isinstance(given, str) and was_passed(given)):
        return bool(stored == given)
    if _passed.get(stored) is _passed[given]:  # It may have counted its calls in the meantime.
        return True
    old, new = _DIGESTS.search(stored), _DIGESTS.search(given)
    is_same_name = _DIGESTS.sub("", stored).rstrip("_") == _DIGESTS.sub("", given).rstrip("_")
    return is_same_name and (not old or not new or old["values"] == new["values"])


def was_passed(name: str) -> bool:
    return name in _passed


def resolve(key: str, name: str, built_in: Mapping[str, Any] | None = None) -> Any:
    """One of ours by its short name, or the user's own as `module:name` or `module.name`."""
    if name in _passed:
        return _passed[name]
    if built_in is not None and ":" not in name and "." not in name:
        require_choice(key, name, built_in)
        return built_in[name]
    try:
        found = pkgutil.resolve_name(_DIGESTS.sub("", name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}: cannot import '{name}': {error}") from error
    if _DIGESTS.search(name):  # A script's own function or class, from an earlier process.
        is_same = may_replace(name, name_of(found))
        require(is_same, f"{key}: {name} had values bound to it: pass it again, to dqn.fit")
    return found


def is_outside(name: str) -> bool:
    """Whether `name` stands for something that is not one of our own choices."""
    return not name.isidentifier()
