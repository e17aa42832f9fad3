"""Small kernels for PyTorch's commonest operators, compiled for the shapes that a tape has.

A call of PyTorch's costs more than a small layer's arithmetic, and a row of these kernels runs in
one call. They know nothing of Q-learning, and each is tested against the operator that it replaces.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from dqn.capture.native import convolution, elementwise, indexing, matmul, rows
from dqn.capture.native.loops import Kernel
from dqn.capture.native.machine import this_machine
from dqn.capture.native.values import Unsupported

# Each takes the kernel to write into, the results, and then the operator's own arguments.
KERNELS: dict[str, Callable[..., None]] = {
    **convolution.KERNELS,
    **elementwise.KERNELS,
    **indexing.KERNELS,
    **matmul.KERNELS,
    **rows.KERNELS,
}


def kernel_for(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]
) -> Kernel | None:
    """None if there is no kernel for the operator, or none for these arguments."""
    write = KERNELS.get(name.removesuffix("_"))
    if write is None or not (results or name.endswith("_")):
        return None
    code = Kernel(this_machine().vector_bytes)
    arguments = (code, *(results or args[:1]), *args)
    try:
        inspect.signature(write).bind(*arguments, **kwargs)
    except TypeError:
        return None
    try:
        write(*arguments, **kwargs)
    except Unsupported:
        return None
    return code
