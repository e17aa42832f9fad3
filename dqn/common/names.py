"""Turns a name in the config into the function or class that it stands for."""

import pkgutil
from collections.abc import Collection, Mapping
from typing import Any

from dqn.common.errors import UserError, require_choice

# Objects passed from Python, which may have no importable name (a lambda, a notebook's class).
_passed: dict[str, Any] = {}


def name_of(thing: Any, taken: Collection[str] = ()) -> str:
    """A name to keep in the config, which `resolve` turns back into `thing` in this process.

    `taken` holds the names of the config's other objects: all lambdas, for one, share a name.
    """
    named = getattr(thing, "func", thing)  # functools.partial
    name = f"{named.__module__}:{getattr(named, '__qualname__', type(named).__qualname__)}"
    while name in taken:
        name += "_"
    _passed[name] = thing
    return name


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
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}: cannot import '{name}': {error}") from error


def is_outside(name: str) -> bool:
    """Whether `name` stands for something that is not one of our own choices."""
    return not name.isidentifier()
