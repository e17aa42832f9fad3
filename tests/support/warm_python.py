"""`python -m` and `python -c` in a fork of a process that has imported the large libraries.

Importing them takes longer than most of the commands that the tests run.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

# `dqn` comes first, for what it sets before PyTorch loads. It imports none of its own modules.
LIBRARIES = ["dqn", "torch", "torch._dynamo", "gymnasium", "matplotlib", "pandas", "scipy.stats"]


def run(arguments, cwd, env):
    """As `subprocess.run([sys.executable, *arguments], capture_output=True, text=True)`."""
    if sys.platform != "linux":
        line = [sys.executable, *arguments]
        return subprocess.run(line, cwd=cwd, env=env, capture_output=True, text=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = context.Process(target=_main, args=(arguments, cwd, env, outputs))
        process.start()
        process.join()
        texts = [path.read_text() for path in outputs]
    return subprocess.CompletedProcess(arguments, process.exitcode, *texts)


def _main(arguments, cwd, env, outputs):
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.chdir(cwd)
    os.environ.update(env)
    sys.path[:0] = [str(cwd), *env["PYTHONPATH"].split(os.pathsep)]
    flag, target, *rest = arguments
    sys.argv = [flag, *rest]
    try:
        if flag == "-m":
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            main = sys.modules["__main__"] = type(sys)("__main__")
            exec(target, vars(main))
    except Exception:
        sys.exit(traceback.format_exc())
