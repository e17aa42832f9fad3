"""The search with pruning beside the search without: CPU seconds, and the score on other seeds."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scipy.stats import trim_mean

TRAIN = (sys.executable, "-m", "dqn.train")
# Smaller than the default search, so that all four take ten minutes.
STEPS = {"Acrobot-v1": 24_000, "LunarLander-v3": 54_000}
TRIALS, SEEDS, HELD_OUT_SEEDS = 18, 2, 8


def cpu_seconds(*command: str) -> float:
    before = os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def results(run: Path) -> list[dict]:
    return [json.loads(path.read_bytes()) for path in sorted(run.glob("seed-*/result.json"))]


def search(env: str, prune: bool, folder: Path) -> float:
    """The rerun is cut to one seed, as the held-out score is taken apart from the timing."""
    own = {"n_trials": TRIALS, "prune": prune, "rerun_seeds": 1}
    seconds = cpu_seconds(
        *(*TRAIN, "experiment=tune", f"env={env}", f"steps={STEPS[env]}", f"num_seeds={SEEDS}"),
        *(f"hydra.sweeper.{key}={value}" for key, value in own.items()),
        f"hydra.sweep.dir={folder}",
    )
    steps = sum(results(trial)[0]["steps"] for trial in folder.glob("trial-*"))
    held_out = folder / ".held-out"
    cpu_seconds(
        *(*TRAIN, "-cd", str(folder), "agent=tuned", f"env={env}", "eval.episodes=20"),
        *(f"num_seeds={HELD_OUT_SEEDS}", f"hydra.run.dir={held_out}"),
    )
    scores = [result["eval_return_mean"] for result in results(held_out)]
    print(
        f"{env}, prune={prune}: {seconds:.0f} CPU s, {steps / (TRIALS * STEPS[env]):.0%} of the "
        f"steps; held-out IQM {trim_mean(scores, 0.25):.1f}, from",
        sorted(map(round, scores)),
        flush=True,
    )
    return seconds


def main() -> None:
    for env in STEPS:
        with tempfile.TemporaryDirectory() as folder:
            pruned, whole = (search(env, x, Path(folder, str(x))) for x in (True, False))
        print(f"{env}: pruning takes {pruned / whole:.2f} of the time")
