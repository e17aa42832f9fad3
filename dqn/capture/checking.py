"""Compares what was compiled with plain PyTorch, on this machine and on the first call's inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dqn.capture.binding import Bound, link
from dqn.capture.causes import NotRepeatable
from dqn.capture.native import indexing
from dqn.capture.native.loops import Kernel
from dqn.capture.recording import changed_arguments, convert, found, name_of


def check_kernels(tape: Sequence[Bound]) -> None:
    """Runs the tape once, and each native kernel beside its operator.

    One by one, since over a whole update rounding can tip an argmax or the sign of Adam's step.
    """
    for bound in tape:
        [run] = link([bound])
        if not isinstance(bound.run, Kernel):
            run()
            continue
        name = name_of(bound.operator)
        changed = found(changed_arguments(bound.operator, bound.args, bound.kwargs), Tensor)
        inputs = [] if name in indexing.KERNELS else found(bound.args, Tensor)
        size = max(map(_largest, inputs), default=0.0)
        expected = _plainly(bound, changed)
        run()
        for got, wanted in zip(changed or bound.results, expected, strict=True):
            if got is not None:
                require_close(got, wanted, f"the compiled {name}", 1e-4, 1e-5 * size)


def require_close(
    got: Tensor, wanted: Tensor, what: str, share: float, allowance: float = 0.0
) -> None:
    """To a `share` of the largest number. `allowance` is for sums whose terms cancel."""
    if wanted.is_floating_point():
        tolerance = share * _largest(wanted) + allowance + 1e-30
        agrees = torch.allclose(got, wanted, rtol=share, atol=tolerance, equal_nan=True)
    else:
        agrees = torch.equal(got, wanted)
    if not agrees:
        raise NotRepeatable(f"{what} disagrees with PyTorch on this machine")


def _plainly(bound: Bound, changed: list[Tensor]) -> Sequence[Tensor]:
    copies = {id(tensor): tensor.clone() for tensor in changed}
    args, kwargs = convert([bound.args, bound.kwargs], Tensor, lambda x: copies.get(id(x), x))
    results = bound.operator(*args, **kwargs)
    return list(copies.values()) or ([results] if isinstance(results, Tensor) else results)


def _largest(x: Tensor) -> float:
    """Apart from infinities, and from the huge numbers that stand for masked actions."""
    if not (x.is_floating_point() and x.numel()):
        return 0.0
    sizes = x.abs()
    return torch.where(sizes < 1e20, sizes, 0).max().item()
