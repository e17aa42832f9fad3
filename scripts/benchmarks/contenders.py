"""Runs one job, ours or a peer's, in a process of its own, and times it."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from dqn.common.events import read_scalars

HERE = Path(__file__).resolve().parent
PEERS = ("stable-baselines3==2.9.2", "rejax==0.1.3", "gymnax==0.0.9", "jax==0.12.2")
ENVIRONMENTS = ("highway-env", f"--editable={HERE.parents[1]}[atari,box2d,bsuite,minatar,minigrid]")
WARM_SHARE = 0.2  # of a run's steps, which its steady state leaves out


class Timing(NamedTuple):
    seconds: float  # the whole process
    seconds_a_step: float  # in the steady state
    scores: list[float]


def ours(settings: Mapping[str, Any]) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        overrides = [f"{key}={json.dumps(x)}".replace('"', "") for key, x in settings.items()]
        seconds, _ = timed(sys.executable, "-m", "dqn.train", *overrides, f"hydra.run.dir={folder}")
        results = sorted(Path(folder).glob("seed-*/result.json"))
        scores = [json.loads(path.read_text())["eval_return_mean"] for path in results]
        return Timing(seconds, seconds_a_step(results[0].parent), scores)


def seconds_a_step(seed_folder: Path) -> float:
    clock = sorted(read_scalars(seed_folder, ["time/seconds"])["time/seconds"].items())
    last_step, last_time = clock[-1]
    step, then = next(point for point in clock if point[0] >= WARM_SHARE * last_step)
    return (last_time - then) / (last_step - step)


def stable_baselines3(job: Mapping[str, Any]) -> Timing:
    return _timing("peer_sb3", {"warm_steps": int(WARM_SHARE * job["steps"]), **job})


def rejax(job: Mapping[str, Any]) -> Timing:
    return _timing("peer_rejax", job)


def in_turn(contenders: Mapping[str, Callable[[int], Timing]], rounds: int) -> dict[str, Timing]:
    """Each one's median times and all its scores. A drift in speed hits them alike."""
    # As pip has done for the peers: a checkout may be unable to keep its bytecode by itself.
    compileall.compile_dir(HERE.parents[1] / "dqn", quiet=2)
    timings: dict[str, list[Timing]] = {name: [] for name in contenders}
    for seed in range(rounds):
        for name, run in contenders.items():
            timings[name].append(run(seed))
    return {
        name: Timing(
            statistics.median(timing.seconds for timing in each),
            statistics.median(timing.seconds_a_step for timing in each),
            [score for timing in each for score in timing.scores],
        )
        for name, each in timings.items()
    }


def timed(*command: str | Path, cwd: Path | None = None) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))}\n{done.stderr}")
    return time.perf_counter() - began, done.stdout


def peer(module: str, job: Mapping[str, Any]) -> tuple[float, dict[str, Any]]:
    """The seconds that one of the peers' scripts took, and the figures that it printed."""
    command = (_peers_python(), "-m", f"benchmarks.{module}", json.dumps(job))
    seconds, output = timed(*command, cwd=HERE.parent)
    return seconds, json.loads(output.splitlines()[-1])


def _timing(module: str, job: Mapping[str, Any]) -> Timing:
    seconds, figures = peer(module, job)
    return Timing(seconds, figures["seconds_a_step"], figures.get("scores", []))


@cache
def _peers_python() -> Path:
    """The peers live apart from our dependencies, but on the same versions of those we share."""
    if ready := os.environ.get("PEERS_PYTHON"):  # for a machine that can install nothing
        return Path(ready)
    venv = HERE.parents[1] / ".venv-peers"
    timed(sys.executable, "-m", "venv", venv)
    pins = f"--constraint={HERE.parent / 'pins.txt'}"
    timed(venv / "bin/pip", "install", pins, *PEERS, *ENVIRONMENTS)
    return venv / "bin/python"
