"""Leaves out the recorded operations that need not be repeated."""

from torch import UntypedStorage

from dqn.capture.recording import Operation, name_of, storages


def pruned(operations: list[Operation], kept: set[UntypedStorage]) -> list[Operation]:
    """`kept` holds the results that are wanted."""
    return _without_unused(_without_constants(operations), kept)


def _without_constants(operations: list[Operation]) -> list[Operation]:
    """Drops those whose results never vary, such as zeros: the recording's own will do."""
    changed = storages([operation.written for operation in operations])
    constant: set[UntypedStorage] = set()
    varying = []
    for operation in operations:
        name = name_of(operation.operator)
        reads_only_a_shape = "::" not in name and (
            name.startswith("new_") or name.endswith("_like")
        )
        writes = operation.writes()
        if (reads_only_a_shape or operation.reads() <= constant) and not writes & changed:
            constant |= writes
        else:
            varying.append(operation)
    return varying


def _without_unused(operations: list[Operation], kept: set[UntypedStorage]) -> list[Operation]:
    needed, used = set(kept), []
    for operation in reversed(operations):
        if operation.written or operation.writes() & needed:
            results = [x if x and x.storage in needed else None for x in operation.results]
            needed |= operation.reads()
            used.append(operation._replace(results=results))
    return used[::-1]
