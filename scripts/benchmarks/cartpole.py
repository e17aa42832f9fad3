"""Time to a result on CartPole-v1: our whole process beside Stable-Baselines3's."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
SEEDS = 16
THRESHOLD = 475


def peer_python() -> Path:
    """The peer lives apart from our dependencies, but on the same versions of those we share."""
    venv = HERE.parents[1] / ".venv-peers"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    install = ["install", "--quiet", f"--constraint={HERE.parent / 'pins.txt'}"]
    subprocess.run([venv / "bin/pip", *install, "stable-baselines3==2.9.2"], check=True)
    return venv / "bin/python"


def timed(*command: str | Path) -> tuple[float, str]:
    began = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - began, output


def ours(seed: int, num_seeds: int) -> tuple[float, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"seed={seed}", f"num_seeds={num_seeds}", f"hydra.run.dir={folder}"]
        seconds, _ = timed(sys.executable, "-m", "dqn.train", "env=CartPole-v1", *settings)
        results = sorted(Path(folder).glob("*/result.json"))
        return seconds, [json.loads(path.read_text())["eval_return_mean"] for path in results]


def main() -> None:
    python = peer_python()
    alone, together, peer = [], [], []
    for seed in range(SEEDS):  # interleaved, so that a drift in the machine's speed hits both
        seconds, output = timed(python, HERE / "sb3_cartpole.py", str(seed))
        peer.append((seconds, [float(output)]))
        alone.append(ours(seed, 1))
        if seed % 6 == 0:
            together.append(ours(0, SEEDS))
        print(f"seed {seed}: peer {peer[-1]}, ours {alone[-1]}", flush=True)

    def row(name: str, runs: list[tuple[float, list[float]]], scores: list[float]) -> float:
        seconds = statistics.median(run[0] for run in runs)
        solved = sum(score >= THRESHOLD for score in scores)
        print(f"{name}: median {seconds:.2f} s; {solved} of {len(scores)} seeds solved")
        return seconds

    theirs = row("Stable-Baselines3, one seed", peer, [run[1][0] for run in peer])
    one = row("ours, one seed", alone, [run[1][0] for run in alone])
    many = row(f"ours, {SEEDS} seeds at once", together, together[0][1])
    in_turn = sum(run[0] for run in peer)
    print(f"one seed: {theirs / one:.1f} times faster")
    print(f"{SEEDS} seeds: {in_turn / many:.1f} times faster than the peer's {in_turn:.0f} s")
