"""A sweep of eight two-seed jobs with the joblib launcher, beside the basic one."""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.cartpole import timed

ROUNDS = 3
SWEEP = (
    sys.executable,
    "-m",
    "dqn.train",
    "-m",
    "env=CartPole-v1",
    "num_seeds=2",
    "seed=range(0,16,2)",
)


def sweep(launcher: str) -> tuple[float, list[bytes]]:
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(*SWEEP, f"hydra/launcher={launcher}", f"hydra.sweep.dir={folder}")
        return seconds, [path.read_bytes() for path in sorted(Path(folder).glob("*/*/policy.pt"))]


def main() -> None:
    ratios = []
    for _ in range(ROUNDS):
        (basic, first), (joblib, second) = sweep("basic"), sweep("joblib")
        ratios.append(basic / joblib)
        print(f"basic {basic:.1f} s, joblib {joblib:.1f} s; the same policies: {first == second}")
    print(f"joblib is {statistics.median(ratios):.2f} times faster")
