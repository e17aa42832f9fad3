"""Chooses the device and the threads for a job, and refuses one that cannot fit."""

import contextlib
import math
import re
import warnings
from collections.abc import Iterator

import torch

from dqn.common.errors import UserError, require
from dqn.networks.encoder import Image
from dqn.networks.q_function import QFunction

# Multiply-adds in one forward pass of a batch. Below these, the cost of handing work to other
# threads, or of launching a GPU's kernels, is more than the arithmetic that it saves.
WORK_FOR_THREADS = 1e8
WORK_FOR_CUDA = 1e8  # Without a graph, Python launches every kernel, and the CPU has its tape.
WORK_FOR_CUDA_GRAPH = 2e7
CAPTURE_SECONDS = 2.0  # to import TorchDynamo, trace and compile


def work(q: QFunction, batch_size: int) -> float:
    dense = sum(parameter.numel() for parameter in q.network.layers.parameters())
    # A convolution spends some hundreds of multiply-adds on each value of its image.
    pixels = sum(math.prod(part.shape) for part in q.encoder.parts if isinstance(part, Image))
    return batch_size * (dense + 300 * q.num_seeds * pixels)


def repays_capture(updates: float, num_seeds: int, work: float, is_recurrent: bool) -> bool:
    """From the settings and not from a clock, so that the same command rounds the same way."""
    for_operators = 6e-4 * (3 if is_recurrent else 1)  # A core has several times as many.
    seconds_saved = for_operators + 1e-4 * (num_seeds - 1) + 3e-11 * work  # by each update
    return updates * seconds_saved > CAPTURE_SECONDS


def choose_device(name: str, work: float, capture: bool | None = None) -> torch.device:
    if name == "auto":
        least = WORK_FOR_CUDA_GRAPH if capture else WORK_FOR_CUDA
        if work >= least and torch.cuda.is_available():
            try:
                return choose_device("cuda", work)
            except UserError as error:
                warnings.warn(f"using the CPU, since {error}", stacklevel=1)
        name = "cpu"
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
    device = torch.device("cuda", index)
    try:  # A build of PyTorch also finds the cards that it has no kernels for.
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"PyTorch {torch.__version__} cannot run on {device}: {cause}") from error
    return device


def device_name(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


@contextlib.contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """cuDNN's quickest convolutions add in an order that varies, so no two runs would agree."""
    before = torch.backends.cudnn.deterministic
    torch.backends.cudnn.deterministic = before or device.type == "cuda"
    try:
        yield
    finally:
        torch.backends.cudnn.deterministic = before


@contextlib.contextmanager
def threads(wanted: int | None, work: float) -> Iterator[None]:
    available = torch.get_num_threads()
    torch.set_num_threads(wanted or (available if work >= WORK_FOR_THREADS else 1))
    try:
        yield
    finally:
        torch.set_num_threads(available)
