"""A sweep of eight jobs with the joblib launcher, beside the basic one."""

import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import timed

SWEEP = (sys.executable, "-m", "dqn.train", "-m", "env=CartPole-v1", "seed=range(0,800,100)")


def sweep(launcher: str, num_seeds: int) -> tuple[float, list[bytes]]:
    with tempfile.TemporaryDirectory() as folder:
        options = (f"hydra/launcher={launcher}", f"hydra.sweep.dir={folder}")
        seconds, _ = timed(*SWEEP, f"num_seeds={num_seeds}", *options)
        return seconds, [path.read_bytes() for path in sorted(Path(folder).glob("*/*/policy.pt"))]


def main() -> None:
    for num_seeds in (1, 8):  # Start-up, which no launcher can share out, weighs on short jobs.
        (basic, first), (joblib, second) = sweep("basic", num_seeds), sweep("joblib", num_seeds)
        print(
            f"{num_seeds} seeds a job: basic {basic:.1f} s, joblib {joblib:.1f} s, "
            f"{basic / joblib:.2f} times faster; the same policies: {first == second}"
        )
