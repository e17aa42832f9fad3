"""Seeds in processes of their own, where a Python environment would hold the GIL.

Each is a fresh interpreter, on every platform. Forking is unsafe beside threads, and
multiprocessing's other ways run the user's script again from its top.
"""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from dqn.common.errors import UserError

JOB_FILE = "job.pickle"


def send(job: Callable[[int], Any], folder: Path) -> bool:
    """Leave the job in a private folder. False if it holds what cannot travel, such as a lock."""
    try:
        (folder / JOB_FILE).write_bytes(cloudpickle.dumps(job))
    except (TypeError, ValueError, pickle.PicklingError):
        return False
    return True


def run_apart(folder: Path, index: int) -> Any:
    """What the job that was sent gives for `index`, or its exception."""
    environ = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-m", __name__, str(folder), str(index)]
    code = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL).returncode
    if not (answer := folder / f"{index}.pickle").exists():
        raise UserError(f"a seed's process ended with the status {code}: try workers=1")
    result, error = pickle.loads(answer.read_bytes())
    if error is not None:
        raise error
    return result


def stop_signals() -> list[signal.Signals]:
    """Windows has no SIGHUP, and nohup ignores it on purpose."""
    hangup = [
        n for n in signal.Signals if n.name == "SIGHUP" and signal.getsignal(n) != signal.SIG_IGN
    ]
    return [signal.SIGINT, signal.SIGTERM, *hangup]


def _serve(folder: Path, index: int) -> None:
    # The parent hears the first signal too, and tells us to save and stop. The second ends us.
    for number in stop_signals():
        signal.signal(number, lambda number, _: signal.signal(number, signal.SIG_DFL))
    try:
        answer = cloudpickle.dumps((pickle.loads((folder / JOB_FILE).read_bytes())(index), None))
    except BaseException as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        answer = cloudpickle.dumps((None, error))
    (folder / f"{index}.pickle").write_bytes(answer)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
