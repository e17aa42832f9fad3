"""A digest of an object and all that is bound to it, the same in every process.

A pickle would not do: it refuses lambdas, and the order of a set varies between processes.
"""

import dis
import hashlib
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Set
from functools import partial, reduce
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

MOST_DEPTH = 40


def is_importable(thing: Any) -> bool:
    """Whether its name alone says what it is. Every script has a `__main__` of its own."""
    module, path = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not isinstance(path, str) or module in (None, "__main__"):
        return False
    found = reduce(
        lambda at, name: getattr(at, name, None), path.split("."), sys.modules.get(module)
    )
    return found is thing


def fingerprint(
    thing: Any, with_code: bool, parts_of: Callable[[Any], list[Any] | None] = lambda thing: None
) -> str:
    """Without code, only values count: arguments, attributes and the variables that it reads.

    `parts_of` may say what an object is made of, or None to leave that to us.
    """
    seen: dict[int, tuple[Any, str]] = {}  # The object is kept, so that its id stays its own.

    def digest(part: Any, depth: int) -> str:
        if isinstance(part, str | bytes | int | float | complex | None):
            return repr(part)
        if id(part) not in seen:
            seen[id(part)] = part, "a cycle"
            inner = (parts_of(part) or _parts(part, with_code)) if depth < MOST_DEPTH else []
            digests = [digest(each, depth + 1) for each in inner]
            if isinstance(part, Set | Mapping):
                digests.sort()
            seen[id(part)] = part, hashlib.sha256(repr(digests).encode()).hexdigest()
        return seen[id(part)][1]

    return digest([thing], 0)


def _parts(thing: Any, with_code: bool) -> list[Any]:
    if is_importable(thing):
        return [thing.__module__, thing.__qualname__]
    match thing:
        case ModuleType():
            return [thing.__name__]
        case list() | tuple() | Set():
            return list(thing)
        case Mapping():
            return list(thing.items())
        case partial():
            return [thing.func, thing.args, thing.keywords]
        case MethodType():
            return [thing.__func__, thing.__self__]
        case FunctionType():
            code = thing.__code__ if with_code else None
            return [code, thing.__defaults__, thing.__kwdefaults__, _variables(thing)]
        case CodeType():
            return [thing.co_code, thing.co_consts, thing.co_names]
        case staticmethod() | classmethod():
            return [thing.__func__]
        case property():
            return [thing.fget]
        case type():
            # Python and its libraries keep line numbers and caches under dunder names.
            own = vars(thing).items()
            kept = {name: x for name, x in own if inspect.isfunction(x) or name[:2] != "__"}
            return [thing.__qualname__, thing.__bases__, kept]
    if hasattr(thing, "untyped_storage"):  # A tensor's pickle holds its address.
        return [repr(thing.tolist())]
    try:
        recipe = thing.__reduce_ex__(4)
    except Exception:  # A lock or an open file, which may refuse in any way.
        return [type(thing)]
    if isinstance(recipe, str):
        return [recipe]
    return [list(each) if isinstance(each, Iterator) else each for each in recipe]


def _variables(function: FunctionType) -> dict[str, Any]:
    """What it reads from outside. Of `args.env` only that counts, and not `args.seed` too."""
    code = function.__code__
    cells = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            cells[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": cells}
    read = {}
    for load, after in itertools.pairwise(_instructions(code)):
        if load.opname in scopes and load.argval in scopes[load.opname]:
            name, value, key = load.argval, scopes[load.opname][load.argval], after.argval
            is_plain = not isinstance(value, ModuleType)
            if after.opname == "LOAD_ATTR" and is_plain and hasattr(value, key):
                name, value = f"{name}.{key}", getattr(value, key)
            elif isinstance(value, Mapping) and after.opname == "LOAD_CONST" and key in list(value):
                name, value = f"{name}[{key}]", value[key]
            read[name] = value
    return read


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _instructions(inner)
