"""Scores agents on bsuite (Osband et al. 2020) by its own rules, and draws its radar plot.

A run's environments step side by side, and its episodes count in the order in which they end.
Each finished run is kept in a file, so the command can be stopped and run again.
"""

import importlib
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dqn
from dqn.common.extras import require_extra
from dqn.common.runs import atomic_write

AGENTS = ("default", "recurrent", "bootstrapped")
AXES = ("basic", "credit_assignment", "exploration", "generalization", "memory", "noise", "scale")
# The best of DQN, bootstrapped DQN and the recurrent actor-critic, read from the paper's own plot.
PUBLISHED = dict(zip(AXES, (0.90, 0.57, 0.71, 0.60, 0.50, 0.61, 0.56), strict=True))
# A sea is solved once the share of bad episodes is below this, from this episode on.
SEAS = {"deep_sea": (0.9, 1), "deep_sea_stochastic": (0.8, 100)}
LOGGED = {
    round(ratio * 10**power)
    for power in range(5)
    for ratio in (1, 1.2, 1.4, 1.7, 2, 2.5, 3, 4, 5, 6, 7, 8, 9)
}  # the episodes at which bsuite looks

Row = dict[str, Any]


class Totals:
    """bsuite's running totals, over all the environments. It stops the run once they decide."""

    def __init__(self, experiment: str, episodes: int) -> None:
        self.experiment, self.episodes = experiment, episodes
        self.row: Row = {"episode": 0, "total_return": 0.0}
        self.latest: dict[int, dict[str, float]] = {}
        self.is_decided = False

    def on_episode(self, run: Any, episode: Any) -> None:
        if self.is_decided:
            return
        row, self.latest[episode.env_index] = self.row, episode.info
        row["episode"] += 1
        row["total_return"] += episode.total_reward
        if row["episode"] in LOGGED:
            for key in episode.info:
                combine = max if key == "best_episode" else sum
                row[key] = float(combine(info[key] for info in self.latest.values()))
            if row["episode"] == self.episodes or self._has_passed():
                self.is_decided = True
                run.stop()

    def _has_passed(self) -> bool:
        if self.experiment in SEAS:
            return is_solved(self.experiment, self.row)
        return self.row.get("total_perfect", 0) > 0.625 * self.episodes  # a memory task's bar


def is_solved(sea: str, row: Row) -> bool:
    share, first = SEAS[sea]
    return row["episode"] >= first and row["total_bad_episodes"] < share * row["episode"]


def longest_episode(experiment: str, settings: Row) -> int:
    fixed = {"bandit": 1, "catch": 9, "cartpole": 1001, "mountain": 1000, "discounting": 100}
    if steps := fixed.get(experiment.partition("_")[0]):
        return steps
    if experiment.startswith("memory"):
        return settings.get("memory_length", 2) + 1
    return settings.get("size") or settings.get("chain_length", 20)


def play(agent: str, bsuite_id: str, seed: int, **changes: Any) -> Row:
    from bsuite import sweep

    experiment, settings = bsuite_id.partition("/")[0], dict(sweep.SETTINGS[bsuite_id])
    totals, started = Totals(experiment, sweep.EPISODES[bsuite_id]), time.process_time()
    # With room for the episodes that are still going on at the end.
    steps = (totals.episodes + 64) * longest_episode(experiment, settings)
    with tempfile.TemporaryDirectory() as folder:
        dqn.fit(
            bsuite_id,
            **{"agent": agent, "seed": seed, "steps": steps, "callbacks": [totals], **changes},
            eval={"times": 1, "episodes": 1},
            allow_divergence=True,
            folder=folder,
            quiet=True,
        )
    seconds = round(time.process_time() - started, 1)
    return {**settings, **totals.row, "bsuite_id": bsuite_id, "seconds": seconds}


def thinned(ids: Sequence[str], count: int | None) -> list[str]:
    """The middle one of each of `count` equal parts of a sweep."""
    count = min(count or len(ids), len(ids))
    return [ids[(2 * part + 1) * len(ids) // (2 * count)] for part in range(count)]


def score(experiment: str, rows: Sequence[Row]) -> float:
    if experiment in SEAS:  # bsuite's own function needs a method that pandas has removed.
        passes = [is_solved(experiment, x) and x["episode"] < 2 ** x["size"] + 100 for x in rows]
        return float(np.mean(passes))
    analysis = importlib.import_module(f"bsuite.experiments.{experiment}.analysis")
    return float(analysis.score(pd.DataFrame(rows)))


def by_axis(scores: dict[str, float]) -> dict[str, float]:
    """The mean over each axis's experiments, or NaN if one of them was not run."""
    from bsuite import sweep

    names = {
        axis: {x.partition("/")[0] for x in sweep.TAGS[axis] if "mnist" not in x} for axis in AXES
    }
    return {axis: float(np.mean([scores.get(x, np.nan) for x in names[axis]])) for axis in AXES}


def draw(path: Path, axes: dict[str, dict[str, float]]) -> None:
    figure = Figure(figsize=(7, 5), layout="constrained")
    plot: Any = figure.add_subplot(projection="polar")
    angles = np.linspace(0, 2 * np.pi, len(AXES) + 1)
    for name, values in {**axes, "best published baseline": PUBLISHED}.items():
        style = {"color": "grey", "linestyle": "--"} if values is PUBLISHED else {"marker": "o"}
        plot.plot(angles, [values[axis] for axis in (*AXES, AXES[0])], label=name, **style)
    plot.set_xticks(angles[:-1], [axis.replace("_", "\n") for axis in AXES])
    plot.set(ylim=(0, 1.05), yticks=(0.25, 0.5, 0.75, 1))
    plot.tick_params(axis="x", pad=14)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


def main(
    agents: Sequence[str], experiments: Sequence[str], settings: int | None, folder: Path
) -> None:
    """Each run's seed is the number in its id. The plot has all that `folder` holds."""
    require_extra("bsuite", "this benchmark")
    from bsuite import sweep

    sweeps = defaultdict(list)
    for bsuite_id in sweep.SWEEP:
        if "mnist" not in bsuite_id:  # Those download their data.
            sweeps[bsuite_id.partition("/")[0]].append(bsuite_id)
    if unknown := set(experiments) - set(sweeps):
        raise SystemExit(f"no experiment {', '.join(unknown)}: choose from {', '.join(sweeps)}")
    for agent in agents or AGENTS:
        for experiment in experiments or sweeps:
            for bsuite_id in thinned(sweeps[experiment], settings):
                if not (path := folder / agent / f"{bsuite_id}.json").exists():
                    row = play(agent, bsuite_id, seed=int(path.stem))
                    with atomic_write(path) as file:
                        file.write(json.dumps(row).encode())
                    print(agent, row, flush=True)
    report(folder)


def report(folder: Path) -> None:
    rows = defaultdict(list)
    for path in sorted(folder.glob("*/*/*.json")):
        rows[path.parts[-3:-1]].append(json.loads(path.read_bytes()))
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for (agent, experiment), each in rows.items():
        scores[agent][experiment] = value = score(experiment, each)
        print(f"{agent}, {experiment}: {value:.2f} from {len(each)} runs")
    axes = {agent: by_axis(each) for agent, each in scores.items()}
    print(pd.DataFrame({**axes, "published": PUBLISHED}).round(2).to_string(na_rep=""))
    draw(folder / "radar.png", axes)
    print(f"Wrote {folder / 'radar.png'}")
