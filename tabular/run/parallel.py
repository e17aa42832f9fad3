"""Runs seeds side by side, with one progress bar and a clean stop on Ctrl-C."""

import contextlib
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dqn.common.terminal import Progress
from tabular.run import processes

# A job calls this with its progress and its latest mean return. It answers whether to stop.
type Report = Callable[[int, float], bool]

_SEED = np.dtype([("done", np.int64), ("return", np.float64), ("stop", np.bool_)], align=True)


def run_seeds[T](
    job: Callable[[int, Report], T], count: int, workers: int | None, holds_gil: bool, bar: Progress
) -> list[T]:
    """`job(index, report)` for each index below `count`. One that fails stops no other."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name, contextlib.closing(bar):
        folder, workers = Path(name), min(count, workers or _cores())
        # A mapped file, so that it serves threads and processes alike.
        board: np.ndarray = np.memmap(folder / "board", _SEED, "w+", shape=count)
        task: Callable[[int], T] = partial(_run_one, job, folder / "board")

        def show() -> None:
            begun = board["return"][board["done"] > 0]
            bar.update(int(board["done"].sum()), f"return {begun.mean():.4g}" if len(begun) else "")

        def unless_stopped(index: int) -> T:
            if board["stop"][index]:
                raise KeyboardInterrupt
            return task(index)

        # Compiled code frees the GIL, but a Python environment needs a process.
        if holds_gil and workers > 1 and processes.send(task, folder):
            task = partial(processes.run_apart, folder)
        elif holds_gil or workers == 1:
            workers, task = 1, partial(task, on_report=show)  # type: ignore[call-arg]

        with _stopping_on_signals(lambda: board["stop"].fill(True)):
            if workers == 1:
                pending = [_at_once(unless_stopped, index) for index in range(count)]
            else:
                with futures.ThreadPoolExecutor(workers) as pool:
                    pending = [pool.submit(unless_stopped, index) for index in range(count)]
                    while futures.wait(pending, timeout=0.1).not_done:
                        show()
                    show()
        board = np.array(board)  # Windows removes no file that is still mapped.
    return [future.result() for future in pending]


def _run_one[T](
    job: Callable[[int, Report], T],
    board: Path,
    index: int,
    on_report: Callable[[], None] = lambda: None,
) -> T:
    own = np.memmap(board, _SEED, "r+")[index]

    def report(progress: int, mean_return: float) -> bool:
        own["done"], own["return"] = progress, mean_return
        on_report()
        return bool(own["stop"])

    return job(index, report)


def _at_once[T](job: Callable[[int], T], index: int) -> futures.Future[T]:
    future: futures.Future[T] = futures.Future()
    try:
        future.set_result(job(index))
    except Exception as error:
        future.set_exception(error)
    return future


@contextlib.contextmanager
def _stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal asks the jobs to save and stop. The second is handled as it was before."""

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def ask_to_stop(*_: Any) -> None:
        stop()
        restore()

    before = {}
    if threading.current_thread() is threading.main_thread():
        before = {number: signal.signal(number, ask_to_stop) for number in processes.stop_signals()}
    try:
        yield
    finally:
        restore()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
