"""The report's speed on 1,000 runs, and how often its intervals cover a known truth."""

import itertools
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy import stats

import dqn
from dqn.report import intervals

STUDIES = ((5, 20, 10), (1, 1000, 1), (25, 8, 5))  # environments, settings, seeds
SAMPLES = ((1, 5), (1, 10), (1, 30), (2, 5), (5, 3), (5, 10))  # environments, seeds
REPEATS = 1000


def make_study(folder: Path, real: Path, envs: int, settings: int, seeds: int) -> None:
    """A folder for every seed, with the events of a real run and a random score."""
    random, models = np.random.default_rng(0), sorted(real.glob("seed-*"))
    config = yaml.safe_load((real / "config.yaml").read_text())
    for env, setting, seed in itertools.product(range(envs), range(settings), range(seeds)):
        own = folder / f"{env}-{setting}-{seed}" / f"seed-{seed}"
        shutil.copytree(models[random.integers(len(models))], own)
        config |= {"seed": seed, "num_seeds": 1, "batch_size": 16 + setting}
        config["env"]["id"] = f"Game{env}-v0"
        (own.parent / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
        result = json.loads((own / "result.json").read_text())
        result |= {"seed": seed, "eval_return_mean": random.normal(setting, 5)}
        (own / "result.json").write_text(json.dumps(result))


def speed() -> None:
    print("The whole command on 1,000 runs of 100 logged points each")
    with tempfile.TemporaryDirectory() as name:
        real = dqn.fit(
            "CartPole-v1", folder=Path(name, "real"), steps=8000, num_seeds=4, quiet=True
        )
        for envs, settings, seeds in STUDIES:
            folder = Path(name, f"{envs}-{settings}-{seeds}")
            make_study(folder, real.folder, envs, settings, seeds)
            began, used = time.perf_counter(), _cpu_seconds()
            command = [sys.executable, "-m", "dqn.report", f"runs={folder}"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            print(
                f"  {envs:>2} environments x {settings:>4} settings x {seeds:>2} seeds: "
                f"{_cpu_seconds() - used:.1f} s of CPU, {time.perf_counter() - began:.1f} s in all"
            )


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def coverage() -> None:
    random = np.random.default_rng(0)
    shapes: dict[str, Callable[[Any], np.ndarray]] = {
        "normal": lambda size: random.normal(size=size),
        "log-normal": lambda size: random.lognormal(size=size),
        "solved or not": lambda size: random.normal(0, 0.1, size) + (random.random(size) < 0.7),
    }
    print(f"Share of {REPEATS:,} 95% intervals that hold the truth: IQM / P(improves)")
    print(f"  {'environments x seeds':<22}" + "".join(f"{name:>16}" for name in shapes))
    for envs, seeds in SAMPLES:
        cells = ("{:.3f} / {:.3f}".format(*_covered(draw, envs, seeds)) for draw in shapes.values())
        print(f"  {f'{envs} x {seeds}':<22}" + "".join(f"{cell:>16}" for cell in cells))


def _covered(draw: Callable[[Any], np.ndarray], envs: int, seeds: int) -> np.ndarray:
    def scores(count: int, gain: float = 0.0) -> np.ndarray:
        return draw((envs, count)) + 0.3 * np.arange(envs)[:, None] + gain

    true_iqm = stats.trim_mean(scores(500_000).ravel(), 0.25)
    true_p = (scores(500_000, gain=0.5) > scores(500_000)).mean()
    hits = []
    for _ in range(REPEATS):
        ours, theirs = list(scores(seeds, gain=0.5)), list(scores(seeds))
        iqm, p = intervals.bootstrap(intervals.iqm, theirs), intervals.improvement(ours, theirs)
        hits.append([iqm.low <= true_iqm <= iqm.high, p.low <= true_p <= p.high])
    return np.mean(hits, axis=0)


def main() -> None:
    speed()
    coverage()
