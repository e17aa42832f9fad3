"""How much memory a job may have, and one line for a job that needs more."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from dqn.common.errors import UserError, require

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_memory(what: str, size: int, device: torch.device, advice: str) -> None:
    limit = _gpu_limit(device) if device.type == "cuda" else _host_limit()
    require(
        size <= limit,
        f"{what} needs {size / 1e9:,.1f} GB, and {device} has {limit / 1e9:,.1f} GB "
        f"for this process: {advice}",
    )


@contextlib.contextmanager
def memory_errors() -> Iterator[None]:
    """For what no estimate foresaw. PyTorch's CPU allocator has no error class of its own."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        said = re.search("can't allocate memory|not enough memory|bad_alloc", str(error))
        if not (said or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise UserError(
            "out of memory: lower replay.capacity, num_seeds, batch_size or network.hidden"
        ) from error


def _gpu_limit(device: torch.device) -> int:
    """The driver counts PyTorch's cached blocks as used, though they are ours to use again."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def _host_limit() -> int:
    return min(psutil.virtual_memory().total, *_ulimits(), *_cgroup_limits(), 2**63)


def _ulimits() -> Iterator[int]:
    """What is left under `ulimit -v` and `ulimit -d`, on the systems that enforce them."""
    process = psutil.Process()
    for name, usage in (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")):
        if hasattr(psutil, name):
            limit, _ = process.rlimit(getattr(psutil, name))
            if limit != psutil.RLIM_INFINITY:
                yield max(limit - getattr(process.memory_info(), usage), 0)


def _cgroup_limits() -> Iterator[int]:
    """A container's or a batch job's limit, which may be set on any group above ours."""
    for line in _lines(OWN_CGROUPS):
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, version 2
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            values = _lines(CGROUP_ROOT / controllers / folder / name)
            yield from (int(value) for value in values if value.isdigit())


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text("utf-8").splitlines()
    except OSError:
        return []
