"""Saves all that a run needs in order to go on: by time, by steps, and when told to stop."""

import contextlib
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from dqn import storage
from dqn.callbacks import Training
from dqn.common.runs import write_errors
from dqn.common.signals import STOP_SIGNALS
from dqn.common.terminal import override, python_command, shown
from dqn.run.monitor import Monitor

BEFORE_DIVERGENCE = "checkpoint.before-divergence.pt"
ECHO_SECONDS = 0.1  # `timeout` signals a process and then its group, which is one request.
SHARE_OF_TIME = 0.01  # A slow save is repeated less often.


class _Signalled(BaseException):
    pass


class Checkpoints:
    seed_axis = True

    def __init__(
        self,
        run: Training,
        monitor: Monitor,
        folder: Path,
        description: dict[str, Any],
        every_steps: int | None = None,
        every_seconds: float = 60.0,
    ) -> None:
        """`description` is what a checkpoint holds besides the run's state."""
        self.run, self.agent, self.monitor = run, run.agent, monitor
        self.folder, self.description = folder, description
        self.every_steps, self.every_seconds = every_steps, every_seconds
        self._saved_steps, self._saved_healthy = 0, False
        self._next_time = time.monotonic() + every_seconds
        self._signals: list[int] = []
        self._signalled_at, self._stopping, self._is_ending = 0.0, False, False
        self._earlier_handlers: dict[int, Any] = {}

    def after_updates(self, run: Training) -> None:
        self._stop_if_asked()
        if period := self.every_steps:
            due = self.agent.steps // period > self._saved_steps // period
        else:
            due = time.monotonic() >= self._next_time
        if due:
            self.save()

    def on_end(self, run: Training) -> None:
        self._is_ending = True
        self.save()  # so that `steps=` can extend the run

    def interruptible[T](self, work: Callable[[Callable[[], None]], T]) -> T:
        """Run `work`, which calls its argument often. A signal abandons it, to be redone whole."""

        def look() -> None:
            if self._signals:
                raise _Signalled

        while True:
            try:
                return work(look)
            except _Signalled:
                pass
            self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        if not self._signals:
            return
        self._stopping = True
        if not self._is_ending:  # The end is redone whole, from the checkpoint that it began with.
            self.save()
        number = self._signals.pop(0)
        if self._has_other_handler(number):
            self._earlier_handlers[number](number, None)
            self._stopping = False
            return
        self.monitor.progress.close()
        print(
            f"Stopped at step {self.agent.steps:,} and saved. To go on:\n"
            f"  {resume_command(self.folder)}",
            file=sys.stderr,
        )
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def _has_other_handler(self, number: int) -> bool:
        """A launcher's own, which may requeue the job or carry on."""
        earlier = self._earlier_handlers[number]
        return callable(earlier) and earlier is not signal.default_int_handler

    def save(self) -> None:
        began = time.monotonic()
        self.monitor.check_divergence(self.run)
        if not self.run.any_seed_alive:
            return
        path = self.folder / storage.CHECKPOINT
        if self.run.diverged and self._saved_healthy:
            with write_errors(path):  # The others go on, and must not overwrite the last good one.
                shutil.copyfile(path, self.folder / BEFORE_DIVERGENCE)
        self.monitor.elapsed()
        content = {
            **self.description,
            **self.run.state_dict(),
            "torch_random": torch.get_rng_state(),
            "events": self.monitor.marks(),
        }
        storage.save(path, "checkpoint", content)
        self._saved_steps, self._saved_healthy = self.agent.steps, not self.run.diverged
        cost = time.monotonic() - began
        self._next_time = began + max(self.every_seconds, cost / SHARE_OF_TIME)

    def restore(self, content: dict[str, Any]) -> None:
        self.run.load_state_dict(content)
        torch.set_rng_state(content["torch_random"].clone())
        self._saved_steps, self._saved_healthy = self.agent.steps, not self.run.diverged

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """A signal to stop waits for the step to end. A second Ctrl-C or SIGTERM does not."""

        def note(number: int, frame: object) -> None:
            if not self._signals:
                self._signalled_at = time.monotonic()
            elif number == signal.SIGINT and number in self._signals:
                raise KeyboardInterrupt
            elif number == signal.SIGTERM and not self._has_other_handler(number):
                is_echo = time.monotonic() - self._signalled_at < ECHO_SECONDS
                if not (is_echo or self._stopping):  # The step hangs, as no save has begun.
                    raise SystemExit(128 + number)
            self._signals.append(number)

        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = set(STOP_SIGNALS if in_main_thread else ())
        hang_up = getattr(signal, "SIGHUP", None)
        if hang_up and signal.getsignal(hang_up) is signal.SIG_IGN:  # under nohup
            numbers.discard(hang_up)
        self._earlier_handlers = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in self._earlier_handlers.items():
                signal.signal(number, handler)


def resume_command(folder: Path, *settings: str) -> str:
    return python_command("dqn.train", override("resume", shown(folder)), *settings)
