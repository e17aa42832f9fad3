"""Makes a part that the config names: `module:name`, or `{_target_: name, argument: value}`."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import CellType, FunctionType
from typing import Any

from dqn.common import names
from dqn.common.errors import UserError, require


def read(
    key: str, entry: Any, built_in: Mapping[str, Any] | None = None
) -> tuple[Any, dict[str, Any]]:
    """What an entry names, and the arguments that it gives."""
    kwargs = dict(entry) if isinstance(entry, Mapping) else {"_target_": entry}
    require("_target_" in kwargs, f"{key}: {entry} names nothing under _target_")
    name = str(kwargs.pop("_target_"))
    require(
        built_in or names.is_outside(name), f"{key}: give a part as module:name, not as '{name}'"
    )
    return names.resolve(key, name, built_in), kwargs


def resolve(key: str, entry: Any, built_in: Mapping[str, Any] | None = None) -> Any:
    """What an entry names, with its arguments bound."""
    target, kwargs = read(key, entry, built_in)
    return bind(key, target, **kwargs) if kwargs else target


def is_class(target: Any) -> bool:
    return isinstance(target.func if isinstance(target, partial) else target, type)


def instance(key: str, target: Any, index: int = 0) -> Any:
    """The part for seed number `index`. Of an object, the seeds after the first get copies."""
    if is_class(target):
        return call(key, target)
    if index:
        try:
            target = _copy(target)
        except Exception as error:
            raise UserError(
                f"{key}: each seed needs a copy of its own, and there is none ({error}): "
                "pass the class"
            ) from error
    return target


def _copy(target: Any) -> Any:
    """`deepcopy` shares a function, and with it the variables that it closes over."""
    if isinstance(target, partial):
        args, keywords = copy.deepcopy((target.args, target.keywords))
        return partial(_copy(target.func), *args, **keywords)
    if not inspect.isfunction(target):
        return copy.deepcopy(target)
    cells = []
    for cell in target.__closure__ or ():
        with contextlib.suppress(Exception):  # A module or an open file is shared.
            cell = CellType(copy.deepcopy(cell.cell_contents))
        cells.append(cell)
    defaults = copy.deepcopy(target.__defaults__)
    own = FunctionType(target.__code__, target.__globals__, target.__name__, defaults, tuple(cells))
    own.__kwdefaults__ = copy.deepcopy(target.__kwdefaults__)
    return own


def bind(key: str, function: Callable[..., Any], /, **kwargs: Any) -> Callable[..., Any]:
    _check(key, function, inspect.Signature.bind_partial, (), kwargs)
    return partial(function, **kwargs) if kwargs else function


def call(key: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Wrong arguments get one line. A fault inside `function` keeps its traceback."""
    _check(key, function, inspect.Signature.bind, args, kwargs)
    return function(*args, **kwargs)


def require_call(key: str, function: Any, *arguments: str) -> None:
    function = getattr(function, "forward", function)
    _check(f"{key} takes ({', '.join(arguments)})", function, inspect.Signature.bind, arguments, {})


def _check(key: str, function: Any, fit: Callable[..., Any], args: Any, kwargs: Any) -> None:
    require(callable(function), f"{key}: {function!r} is neither a function nor a class")
    try:
        fit(inspect.signature(function), *args, **kwargs)
    except TypeError as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise UserError(f"{key}: cannot call {name}: {error}") from None
