"""Chooses the device and the threads for a job, and refuses one that cannot fit."""

import contextlib
import os
import re
from collections.abc import Iterator

import torch

from dqn.common.errors import require
from dqn.config import Config
from dqn.networks.q_function import QFunction

# Multiply-adds in one forward pass of a batch. Below these, the cost of handing work to other
# threads, or of launching a GPU's kernels, is more than the arithmetic that it saves.
WORK_FOR_THREADS = 1e8
WORK_FOR_CUDA = 2e7


def work(q: QFunction, config: Config) -> float:
    dense = sum(layer.weight.numel() for layer in q.network.layers)
    # A convolution spends some hundreds of multiply-adds on each value of its image.
    convolutions = 300 * config.num_seeds * sum(c * h * w for c, h, w in q.encoder.image_shapes)
    return config.batch_size * (dense + convolutions)


def choose_device(name: str, work: float) -> torch.device:
    if name == "auto":
        name = "cuda" if work >= WORK_FOR_CUDA and torch.cuda.is_available() else "cpu"
    require(
        re.fullmatch(r"cpu|cuda(:\d+)?", name),
        f"device must be auto, cpu, cuda or cuda:N, not '{name}'",
    )
    if name == "cpu":
        return torch.device(name)
    require(
        torch.cuda.is_available(),
        f"device={name}, but PyTorch {torch.__version__} finds no CUDA GPU: use device=cpu",
    )
    index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    require(index < count, f"device={name}, but the last GPU here is cuda:{count - 1}")
    return torch.device("cuda", index)


@contextlib.contextmanager
def threads(wanted: int | None, work: float) -> Iterator[None]:
    available = torch.get_num_threads()
    torch.set_num_threads(wanted or (available if work >= WORK_FOR_THREADS else 1))
    try:
        yield
    finally:
        torch.set_num_threads(available)


def require_memory(what: str, size: int, device: torch.device, advice: str) -> None:
    if device.type == "cuda":
        total = torch.cuda.mem_get_info(device)[0]
    else:
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    require(
        size <= total,
        f"{what} needs {size / 1e9:,.1f} GB, and {device} has {total / 1e9:,.1f} GB: {advice}",
    )
