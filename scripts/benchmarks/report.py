"""The report's speed on 2,000 seeds, and how often its intervals and verdicts are right."""

import copy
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
from unittest import mock

import numpy as np
import yaml
from scipy import stats

import dqn
import dqn.report
from dqn.report import intervals, scores

STUDIES = ((5, 40, 10), (1, 2000, 1), (1, 2, 1000), (25, 16, 5))  # environments, settings, seeds
SAMPLES = ((1, 5), (1, 10), (1, 30), (2, 5), (5, 3), (5, 10))  # environments, seeds
EQUAL_SETTINGS = ((1, 5), (1, 20), (3, 5))  # environments, seeds; each for 12 settings
REPEATS, REPORTS = 1000, 200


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


def speed(real: Path) -> None:
    print("The whole command on 2,000 runs of 100 logged points each")
    for envs, settings, seeds in STUDIES:
        with tempfile.TemporaryDirectory() as folder:
            make_study(Path(folder), real, envs, settings, seeds)
            began, used = time.perf_counter(), _cpu_seconds()
            command = [sys.executable, "-m", "dqn.report", f"runs={folder}"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            print(
                f"  {envs:>2} environments x {settings:>4} settings x {seeds:>4} seeds: "
                f"{_cpu_seconds() - used:.1f} s of CPU, {time.perf_counter() - began:.1f} s in all"
            )


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def score_shapes() -> dict[str, Callable[[Any], np.ndarray]]:
    random = np.random.default_rng(0)
    return {
        "normal": lambda size: random.normal(size=size),
        "log-normal": lambda size: random.lognormal(size=size),
        "solved or not": lambda size: random.normal(0, 0.1, size) + (random.random(size) < 0.7),
    }


def coverage() -> None:
    shapes = score_shapes()
    print(f"Share of {REPEATS:,} 95% intervals that hold the truth: IQM / P(improves)")
    print(f"  {'environments x seeds':<22}" + "".join(f"{name:>16}" for name in shapes))
    for envs, seeds in SAMPLES:
        cells = ("{:.3f} / {:.3f}".format(*_covered(draw, envs, seeds)) for draw in shapes.values())
        print(f"  {f'{envs} x {seeds}':<22}" + "".join(f"{cell:>16}" for cell in cells))


def _covered(draw: Callable[[Any], np.ndarray], envs: int, seeds: int) -> np.ndarray:
    def drawn(count: int, gain: float = 0.0) -> np.ndarray:
        return draw((envs, count)) + 0.3 * np.arange(envs)[:, None] + gain

    true_iqm = stats.trim_mean(drawn(500_000).ravel(), 0.25)
    true_p = (drawn(500_000, gain=0.5) > drawn(500_000)).mean()
    hits = []
    for _ in range(REPEATS):
        ours, theirs = list(drawn(seeds, gain=0.5)), list(drawn(seeds))
        iqm, p = intervals.bootstrap(intervals.iqm, theirs), intervals.improvement(ours, theirs)
        hits.append([iqm.low <= true_iqm <= iqm.high, p.low <= true_p <= p.high])
    return np.mean(hits, axis=0)


def false_verdicts(real: Path) -> None:
    shapes = score_shapes()
    print(f"Share of {REPORTS} reports on 12 equal settings that call any better or worse")
    print(f"  environments x seeds: no baseline / a named one, for {', '.join(shapes)}")
    for envs, seeds in EQUAL_SETTINGS:
        with tempfile.TemporaryDirectory() as folder:
            make_study(Path(folder), real, envs, 12, seeds)
            loaded = [dqn.report.load(folder, baseline=each) for each in (None, "batch_size=16")]
        shares = [[_falsely_judged(each, draw) for each in loaded] for draw in shapes.values()]
        print(f"  {envs} x {seeds}:", *("{:.3f} / {:.3f}".format(*x) for x in shares), sep="   ")


def _falsely_judged(loaded: Any, draw: Callable[[Any], np.ndarray]) -> float:
    false = 0
    for _ in range(REPORTS):
        report = copy.copy(loaded)  # from before any frame was worked out
        for seed, score in zip(report.found, draw(len(report.found)), strict=True):
            seed.score = score
        report.scales = scores.scales_of(report.found, 1, None)
        with mock.patch.object(intervals, "RESAMPLES", 2):  # No verdict rests on the bootstrap.
            false += report.summary.verdict.isin(["better", "worse"]).any()
    return false / REPORTS


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        real = dqn.fit("CartPole-v1", folder=folder, steps=8000, num_seeds=4, quiet=True).folder
        speed(real)
        false_verdicts(real)
    coverage()
