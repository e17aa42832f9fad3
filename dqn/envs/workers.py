"""Slow environments, shared out over processes that each run an `EnvBatch`."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Sequence
from typing import IO, Any

import cloudpickle
import numpy as np

from dqn.common.errors import UserError
from dqn.common.signals import STOP_SIGNALS
from dqn.envs.batch import EnvBatch, Outcome
from dqn.envs.make import EnvFactory
from dqn.envs.restore import seed_global_random
from dqn.envs.spaces import Interface, Observations


class WorkerPool:
    def __init__(
        self,
        make: EnvFactory,
        interface: Interface,
        env_seeds: Sequence[int],
        owners: Sequence[int],
        num_workers: int,
        resumable: bool,
    ) -> None:
        shares = np.array_split(range(len(env_seeds)), min(num_workers, len(env_seeds)))
        self._rows = [slice(share[0], share[-1] + 1) for share in shares]
        self._owners = owners
        # Unlike multiprocessing, this neither forks torch nor reruns the user's script.
        self._workers = [
            subprocess.Popen(
                [sys.executable, "-c", "from dqn.envs.workers import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
            for _ in shares
        ]
        try:
            arguments = [
                (make, interface, env_seeds[rows], owners[rows], resumable) for rows in self._rows
            ]
            self.observation = _join(self._call("start", arguments))
        except BaseException:
            self.close()
            raise

    def step(self, actions: np.ndarray, active: np.ndarray | None = None) -> Outcome:
        arguments = [
            (actions[rows], None if active is None else active[rows]) for rows in self._rows
        ]
        observations, *flags, finals, _, infos = zip(*self._call("step", arguments), strict=True)
        self.observation = _join(observations)
        reward, terminated, truncated = map(np.concatenate, flags)
        ended = np.flatnonzero(terminated | truncated).tolist()
        info = [each for part in infos for each in part]
        return Outcome(self.observation, reward, terminated, truncated, _join(finals), ended, info)

    def save(self) -> dict[str, Any]:
        """In the form that `EnvBatch` saves, so a run can resume with other workers or none."""
        parts = self._call("save", [()] * len(self._workers))
        return {
            "envs": [env for part in parts for env in part["envs"]],
            "observation": self.observation,
            "global_random": [state for part in parts for state in part["global_random"]],
        }

    def restore(self, saved: dict[str, Any]) -> list[bool]:
        shares = [
            {
                "envs": saved["envs"][rows],
                "observation": [array[rows] for array in saved["observation"]],
                "global_random": saved["global_random"][rows],
            }
            for rows in self._rows
        ]
        parts = self._call("restore", [(share,) for share in shares])
        self.observation = _join(self._call("observe", [()] * len(self._workers)))
        return [restored for part in parts for restored in part]

    def close(self) -> None:
        for worker in self._workers:
            try:
                worker.communicate(timeout=5)  # The end of its input tells a worker to close.
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.communicate()

    def _call(self, method: str, arguments: Sequence[tuple]) -> list[Any]:
        for worker, values in zip(self._workers, arguments, strict=True):
            assert worker.stdin is not None
            with contextlib.suppress(OSError):  # It has died, which reading the reply reports.
                _send(worker.stdin, (method, values))
        return [self._reply(*pair) for pair in zip(self._workers, self._rows, strict=True)]

    def _reply(self, worker: subprocess.Popen, rows: slice) -> Any:
        assert worker.stdout is not None
        try:
            reply = pickle.load(worker.stdout)
        except (EOFError, pickle.UnpicklingError):
            code = worker.wait()
            how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            seeds = ", ".join(map(str, sorted(set(self._owners[rows]))))
            raise UserError(f"seed {seeds}: an environment worker died ({how})") from None
        if isinstance(reply, Exception):
            raise reply
        return reply


def _join(parts: Sequence[Observations]) -> Observations:
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """A worker's whole life: answer the parent's calls until the parent closes or dies."""
    for stop in STOP_SIGNALS:
        signal.signal(stop, signal.SIG_IGN)  # The parent needs us alive while it saves.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # An environment may print.
    with contextlib.ExitStack() as stack, contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                if method == "start":
                    seed_global_random(arguments[2][0])
                    batch = stack.enter_context(contextlib.closing(EnvBatch(*arguments)))
                observing = method in ("start", "observe")
                reply = batch.observation if observing else getattr(batch, method)(*arguments)
                if isinstance(reply, Outcome):
                    reply = reply._replace(info=[_data_in(info) for info in reply.info])
            except Exception as error:
                reply = _portable(error)
            _send(replies, reply)


def _data_in(info: dict[str, Any] | None) -> dict[str, Any]:
    """Other objects may be large, or unable to leave their process."""
    kinds = (int, float, str, np.generic, np.ndarray)
    return {key: value for key, value in (info or {}).items() if isinstance(value, kinds)}


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, since a traceback does not cross processes."""
    text = "In the worker process:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(text)
    return error
