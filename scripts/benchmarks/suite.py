"""The default agent with no preset, on tasks that other people wrote, beside its peers.

Each finished run is kept in a file, so the command can be stopped and run again.
"""

import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dqn
from benchmarks import contenders
from benchmarks.suite_tasks import HELD_OUT, TASKS, TUNING, Task
from dqn.common.runs import atomic_write
from dqn.report.intervals import iqm

OURS: dict[str, dict[str, Any]] = {
    "default": {},
    "plain": {"basis": "plain"},  # with none of the ingredients below
    "without-mixed": {"exploration.rule": "epsilon_greedy"},
    "without-quick-decay": {"epsilon.decay_fraction": 0.1},
    "without-lasso": {"optimizer.lasso": 0},
    "without-grid-rate": {"lr.start_for_grids": 5e-4},
    "without-relu": {"network.activation": "silu"},
    "without-long-returns": {"n_step": 3},
    "without-more-updates": {"steps_per_update": 16},
}
PEERS = {"sb3-dqn": "DQN", "sb3-ppo": "PPO"}
FIRST_SEED = 300  # No setting was chosen on these.
HALVES = {"tuning": TUNING, "held-out": HELD_OUT}


def ours(task: Task, num_seeds: int, settings: dict[str, Any]) -> dict[str, Any]:
    """The time is that of one seed's share, with its scoring."""
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        run = dqn.fit(
            task.make,
            **{"steps": task.steps, "seed": FIRST_SEED, "num_seeds": num_seeds, **settings},
            eval={"times": 1, "episodes": task.episodes, "num_envs": min(25, task.episodes)},
            threads=1,
            folder=folder,
            quiet=True,
        )
    seconds = (time.process_time() - began) / num_seeds
    return {"scores": list(run.scores.values()), "seconds": seconds}


def peer(algorithm: str, name: str, num_seeds: int) -> dict[str, Any]:
    """The time leaves out its scoring."""
    seeds = range(FIRST_SEED, FIRST_SEED + num_seeds)
    jobs = ({"algorithm": algorithm, "name": name, "seed": seed} for seed in seeds)
    runs = [contenders.peer("peer_suite", job)[1] for job in jobs]
    seconds = sum(run["seconds"] for run in runs) / num_seeds
    return {"scores": [run["score"] for run in runs], "seconds": seconds}


def main(agents: Sequence[str], tasks: Sequence[str], num_seeds: int, folder: Path) -> None:
    """The tables have all that `folder` holds."""
    for given, known in ((agents, [*OURS, *PEERS]), (tasks, [*HALVES, *TASKS])):
        if unknown := set(given) - set(known):
            raise SystemExit(f"no {', '.join(unknown)}: choose from {', '.join(known)}")
    for name in [name for each in tasks or HALVES for name in HALVES.get(each, [each])]:
        if not (path := folder / f"{name}.json").exists():
            _keep(path, TASKS[name].random_score())
        for agent in agents or ("default", *PEERS):
            if not (path := folder / agent / f"{name}.json").exists():
                if agent in PEERS:
                    figures = peer(PEERS[agent], name, num_seeds)
                else:
                    figures = ours(TASKS[name], num_seeds, OURS[agent])
                _keep(path, figures)
                print(agent, name, figures, flush=True)
    report(folder)


def report(folder: Path) -> None:
    rows = []
    for path in sorted(folder.glob("*/*.json")):
        figures, name = json.loads(path.read_bytes()), path.stem
        random = json.loads((folder / path.name).read_bytes())
        solved, scores = TASKS[name].solved(random), np.array(figures["scores"])
        rows.append(
            {
                **{"half": "tuning" if name in TUNING else "held-out", "task": name},
                **{"random": random, "solved": solved, "agent": path.parent.name},
                **{"median": np.median(scores), "solved by": sum(scores >= solved)},
                **{"of": len(scores), "seconds": figures["seconds"]},
                "normalised": (scores - random) / (solved - random),
            }
        )
    table = pd.DataFrame(rows).sort_values(["half", "task"], kind="stable")
    print(table.drop(columns="normalised").to_string(index=False, float_format="{:.3g}".format))
    for (half, agent), each in table.groupby(["half", "agent"]):
        print(
            f"{half}, {agent}: most seeds solve {sum(each['solved by'] > each['of'] / 2)} of "
            f"{len(each)} tasks; normalised IQM {iqm(*each['normalised']):.2f}; "
            f"{each['seconds'].sum():.0f} CPU s for a seed of each"
        )


def _keep(path: Path, figures: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(figures).encode())
