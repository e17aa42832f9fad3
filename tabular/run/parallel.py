"""Runs seeds side by side, with one progress bar and a clean stop on Ctrl-C."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

from dqn.common.terminal import Progress

# A job calls this with its progress and its latest mean return. It answers whether to stop.
Report = Callable[[int, float], bool]

_forked_job: Any = None


def run_seeds[T](
    job: Callable[[int, Report], T], count: int, workers: int | None, holds_gil: bool, bar: Progress
) -> list[T]:
    """`job(index, report)` for each index below `count`. One that fails stops no other."""
    workers = min(count, workers or _cores())
    # In shared memory, so that they serve threads and forked processes alike.
    done, returns = multiprocessing.RawArray("q", count), multiprocessing.RawArray("d", count)
    stop = multiprocessing.RawValue("b", False)

    def show() -> None:
        begun = [returns[index] for index in range(count) if done[index]]
        bar.update(sum(done), f"return {sum(begun) / len(begun):.4g}" if begun else "")

    def one(index: int) -> T:
        def report(progress: int, mean_return: float) -> bool:
            done[index], returns[index] = progress, mean_return
            if workers == 1:
                show()
            return bool(stop.value)

        if stop.value:
            raise KeyboardInterrupt
        return job(index, report)

    with _stopping_on_signals(stop), contextlib.closing(bar):
        if workers == 1:
            pending = [_at_once(one, index) for index in range(count)]
        else:
            with _pool(one, workers, holds_gil) as (pool, task):
                pending = [pool.submit(task, index) for index in range(count)]
                while futures.wait(pending, timeout=0.1).not_done:
                    show()
                show()
    return [future.result() for future in pending]


@contextlib.contextmanager
def _pool(job: Any, workers: int, holds_gil: bool) -> Iterator[tuple[futures.Executor, Any]]:
    # Compiled code frees the GIL, but a Python environment needs a process. A forked one inherits
    # the job, which may hold lambdas; forking is safe only on Linux.
    if holds_gil and sys.platform == "linux":
        context = multiprocessing.get_context("fork")
        with futures.ProcessPoolExecutor(workers, context, _inherit, (job,)) as processes:
            yield processes, _run_inherited
    else:
        with futures.ThreadPoolExecutor(workers) as threads:
            yield threads, job


def _inherit(job: Any) -> None:
    global _forked_job
    _forked_job = job


def _run_inherited(index: int) -> Any:
    return _forked_job(index)


def _at_once[T](job: Callable[[int], T], index: int) -> futures.Future[T]:
    future: futures.Future[T] = futures.Future()
    try:
        future.set_result(job(index))
    except Exception as error:
        future.set_exception(error)
    return future


@contextlib.contextmanager
def _stopping_on_signals(stop: Any) -> Iterator[None]:
    """The first signal asks the jobs to save and stop. The second is handled as it was before."""

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def ask_to_stop(*_: Any) -> None:
        stop.value = True
        restore()

    before = {}
    if threading.current_thread() is threading.main_thread():
        before = {n: signal.signal(n, ask_to_stop) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
