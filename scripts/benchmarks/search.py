"""The search with pruning beside the search without: CPU seconds, and the score on fresh seeds."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from scipy.stats import trim_mean

# Far smaller than the default search, so that all four take well under an hour.
ENVS, STEPS, TRIALS = ("Acrobot-v1", "LunarLander-v3"), 54_000, 24
SEARCH = (
    *(sys.executable, "-m", "dqn.train", "experiment=tune", f"steps={STEPS}", "num_seeds=2"),
    *("capture=true", f"hydra.sweeper.n_trials={TRIALS}"),
    *("hydra.sweeper.n_jobs=1", "hydra.sweeper.rerun_seeds=6"),
    "hydra.sweeper.sampler.begin_with_agent=false",  # The presets were tuned on these very tasks.
)


def results(run: Path) -> list[dict]:
    return [json.loads(path.read_bytes()) for path in run.glob("seed-*/result.json")]


def search(env: str, prune: bool, folder: Path) -> float:
    """The CPU seconds up to the end of the last trial. The rerun measures, and does not search."""
    line = [*SEARCH, f"env={env}", f"hydra.sweeper.prune={prune}", f"hydra.sweep.dir={folder}"]
    with psutil.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        next(text for text in process.stdout if text.startswith(f"trial-{TRIALS - 1}:"))
        seconds = sum(process.cpu_times()[:2])
        process.communicate()
    steps = sum(results(trial)[0]["steps"] for trial in folder.glob("trial-*"))
    scores = sorted(round(result["eval_return_mean"], 1) for result in results(folder / "best"))
    print(
        f"{env}, prune={prune}: {seconds:.0f} CPU s, {steps / (TRIALS * STEPS):.0%} of the steps; "
        f"held-out IQM {trim_mean(scores, 0.25):.1f}, from {scores}",
        flush=True,
    )
    return seconds


def main() -> None:
    for env in ENVS:
        with tempfile.TemporaryDirectory() as folder:
            pruned, whole = (search(env, x, Path(folder, str(x))) for x in (True, False))
        print(f"{env}: pruning takes {pruned / whole:.2f} of the time")
