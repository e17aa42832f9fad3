"""What each feature costs, on a small and a large input. Look for the outliers."""

import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import dqn
import tabular
from benchmarks import contenders
from benchmarks.reliability import PAPERS_AGENTS
from dqn.run.checkpoints import Checkpoints
from tabular.config import METHODS

LEARNING_METHODS = [name for name, method in METHODS.items() if method.kind != "exact"]
LARGE_NETWORK = {"network.hidden": [384, 384], "batch_size": 192}
Fit = Callable[..., dqn.Run]


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        numbers = count()

        def fit(env: str = "Acrobot-v1", **settings: Any) -> dqn.Run:
            unscored = {"eval.times": 1, "eval.episodes": 1, "eval.max_episode_steps": 1}
            folder = Path(root, str(next(numbers)))
            return dqn.fit(env, folder=folder, quiet=True, **unscored, **settings)

        agents(fit)
        stored_data(fit, Path(root))
        acting(fit)
    tabular_methods()
    for module in ("dqn.train", "dqn.evaluate", "dqn.report", "dqn.export", "tabular.train"):
        seconds = _median(partial(contenders.timed, sys.executable, "-m", module, "--help"), 5)
        _row(f"{module} --help, s", seconds)


def agents(fit: Fit) -> None:
    def cost(updates: int, **settings: Any) -> float:
        pace = {"num_envs": 1, "steps_per_update": 1, "learning_starts": 10}
        run = fit(steps=updates, log_every_steps=updates // 5, **pace, **settings)
        return 1e3 * contenders.seconds_a_step(run.folder / "seed-0")

    print("A step and an update on Acrobot, ms: small network; large; small with capture=false")
    for agent in ("default", *PAPERS_AGENTS):
        small, eager = cost(1000, agent=agent, capture=True), cost(200, agent=agent, capture=False)
        _row(agent, small, cost(80, agent=agent, capture=True, **LARGE_NETWORK), eager)


def stored_data(fit: Fit, root: Path) -> None:
    print("With 10,000 steps stored, and with a million")
    rows = []
    for size in (10_000, 1_000_000):
        path, random = root / f"{size}.npz", np.random.default_rng(0)
        states = random.standard_normal((size + 1, 6), np.float32)
        np.savez(
            path,
            observations=states[:-1],
            next_observations=states[1:],
            actions=random.integers(3, size=size),
            rewards=random.random(size),
            terminations=random.random(size) < 0.01,
        )
        offline = partial(fit, dataset=path, agent="cql")
        row = [_median(partial(offline, steps=16), 3)]
        for sampler in ("uniform", "prioritized"):
            run = offline(
                steps=16_000, log_every_steps=3200, capture=True, replay={"sampler": sampler}
            )
            row.append(16e3 * contenders.seconds_a_step(run.folder / "seed-0"))
        filling = {"steps": size, "learning_starts": size - 32, "replay": {"capacity": size}}
        with _timing_saves() as saves:
            folder = fit("MountainCar-v0", **filling).folder
        rows.append([*row, saves[0], _median(partial(dqn.fit, resume=folder, quiet=True), 3)])
    names = ("load an .npz and start, s", "cql update, ms", "the same, prioritised, ms")
    for name, *values in zip((*names, "checkpoint, s", "resume, s"), *rows, strict=True):
        _row(name, *values)


@contextlib.contextmanager
def _timing_saves() -> Iterator[list[float]]:
    seconds: list[float] = []
    save = Checkpoints.save
    with mock.patch.object(
        Checkpoints, "save", lambda x: seconds.append(_median(partial(save, x), 3))
    ):
        yield seconds


def acting(fit: Fit) -> None:
    print("policy.act, us: one observation; each of 1,000 together")
    for name, settings in {"small network": {}, "large network": LARGE_NETWORK}.items():
        policy, batch = fit(steps=1100, **settings).policy(), np.zeros((1000, 6), np.float32)
        one, many = (_median(partial(policy.act, x), n) for x, n in ((batch[0], 5000), (batch, 50)))
        _row(name, 1e6 * one, 1e3 * many)


def tabular_methods() -> None:
    print("tabular, millions of steps a second: FrozenLake (16 states); Taxi (500)")
    for method in LEARNING_METHODS:
        learners = [tabular.Learner(env, method) for env in ("FrozenLake-v1", "Taxi-v4")]
        _row(method, *(0.2 / _median(partial(each.run, 200_000), 3) for each in learners))


def _median(work: Callable[[], Any], times: int) -> float:
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def _row(name: str, *values: float) -> None:
    print(f"  {name:<28}" + "".join(f"{value:10.3g}" for value in values), flush=True)
