"""Small kernels for PyTorch's commonest operators, compiled for the shapes that a tape has.

A call of PyTorch's costs more than a small layer's arithmetic, and a row of these kernels runs in
one call. They know nothing of Q-learning, and each is tested against the operator that it replaces.

To add one, write a function into a module's KERNELS (or a formula into `elementwise.FORMULAS`), and
a case into tests/dqn/test_native.py. Arguments that its signature lacks, such as `alpha=`, send the
operator back to PyTorch, as `only_if` does. `print(kernel_for(...).text())` shows what it wrote.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from dqn.capture.native import convolution, copying, elementwise, indexing, matmul, rows
from dqn.capture.native.loops import Kernel
from dqn.capture.native.machine import this_machine
from dqn.capture.native.values import Unsupported, accepts

# Each takes the kernel to write into, the results, and then the operator's own arguments.
KERNELS: dict[str, Callable[..., None]] = {
    **convolution.KERNELS,
    **copying.KERNELS,
    **elementwise.KERNELS,
    **indexing.KERNELS,
    **matmul.KERNELS,
    **rows.KERNELS,
}


def kernel_for(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]
) -> Kernel | None:
    """None if there is no kernel for the operator, or none for these arguments."""
    write = KERNELS.get(name) or KERNELS.get(name.removesuffix("_"))
    if write is None or not (results or name.endswith("_")):
        return None
    if not results and any(_overlaps_unevenly(args[0], x) for x in args[1:]):
        return None
    code = Kernel(this_machine().vector_bytes)
    arguments = (code, *(results or args[:1]), *args)
    if not accepts(write, *arguments, **kwargs):
        return None
    try:
        write(*arguments, **kwargs)
    except Unsupported:
        return None
    return code


def _overlaps_unevenly(changed: Any, read: Any) -> bool:
    """As in `x -= x[:, :1]`, whose result depends on the order of the work."""
    if not (isinstance(changed, Tensor) and isinstance(read, Tensor)):
        return False
    return changed.untyped_storage() is read.untyped_storage() and not changed.is_set_to(read)
