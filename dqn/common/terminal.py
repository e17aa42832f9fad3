"""What a run shows in the terminal: its progress, then a summary over seeds."""

import errno
import os
import re
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm


class Progress:
    """A bar on a terminal. In a pipe, a plain line every tenth of the run or every minute."""

    def __init__(self, total: int, start: int = 0, quiet: bool = False) -> None:
        self._total, self._start, self._quiet = total, start, quiet
        self._began = self._line_time = time.monotonic()
        self._line_step = start
        self._bar = None
        if sys.stdout.isatty() and not quiet:
            self._bar = tqdm(
                total=total, initial=start, unit=" steps", unit_scale=True, file=sys.stdout
            )

    def update(self, step: int, status: str = "") -> None:
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(min(step, self._total) - self._bar.n)
        elif step - self._line_step >= self._total / 10 or now - self._line_time >= 60:
            self._line_step, self._line_time = step, now
            left = (now - self._began) * max(self._total - step, 0) / max(step - self._start, 1)
            self.say(
                f"step {step:,} of {self._total:,}  {status}  {tqdm.format_interval(left)} left"
            )

    def say(self, line: str) -> None:
        """Print a line without tearing the bar."""
        if self._quiet:
            return
        if self._bar is not None:
            self._bar.write(line, file=sys.stdout)
        else:
            print(line, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class Output:
    """A stream that falls silent once nobody reads it, so that the job still writes its files."""

    # A pipe into `head`, a closed terminal, and a closed pipe on Windows.
    _UNREAD = (errno.EPIPE, errno.EIO, errno.EINVAL)

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._unless_unread(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._unless_unread(self._stream.flush)

    def _unless_unread(self, call: Any, *arguments: str) -> None:
        try:
            call(*arguments)
        except OSError as error:
            if error.errno not in self._UNREAD:
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def summary(title: str, scores: Mapping[int, float], threshold: float | None = None) -> str:
    """Each seed's score, then their spread and how many reach the environment's threshold."""
    lines = [title, *(f"  seed {seed}: {score:.5g}" for seed, score in scores.items())]
    values = list(scores.values())
    if len(values) > 1:
        lines.append(
            f"  mean {statistics.fmean(values):.5g}, median {statistics.median(values):.5g}, "
            f"lowest {min(values):.5g}, highest {max(values):.5g}"
        )
    if threshold is not None:
        solved = sum(score >= threshold for score in values)
        lines.append(f"  {solved} of {len(values)} at or above the threshold of {threshold:g}")
    return "\n".join(lines)


def kind_of_episodes(epsilon: float) -> str:
    return f"episodes at epsilon {epsilon:g}" if epsilon else "greedy episodes"


def shown(path: Path) -> str:
    """A path as the user would type it from the current folder."""
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def python_command(module: str, *arguments: str) -> str:
    """A command to paste into a shell, with the interpreter that is running now."""
    on_path = str(Path(sys.executable).parent) == os.environ.get("PATH", "").split(os.pathsep)[0]
    python = "python" if on_path else shown(Path(sys.executable))
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([python, "-m", module, *arguments])


def tensorboard_command(run: Path) -> str:
    return python_command("tensorboard.main", "--logdir", shown(run))


def override(key: str, value: str) -> str:
    """key=value, quoted where Hydra would otherwise read the value as syntax."""
    plain = re.fullmatch(r"[\w/.:+-]+", value, re.ASCII)
    return f"{key}={value if plain else quoted(value)}"


def quoted(value: str) -> str:
    """In Hydra's quotes, a backslash is special only before a quote, the closing one included."""
    doubled = re.sub(r'\\+(?="|\Z)', lambda run: 2 * run[0], value)
    return '"{}"'.format(doubled.replace('"', '\\"'))
