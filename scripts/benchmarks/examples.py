"""The examples of docs/examples with and without capture, and a user's loss beside ours."""

import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import dqn

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
# In updates. A callback that first touches the networks makes the update be traced once more.
WARM_UP, TIMED = 450, 800
LEAST_SECONDS = 2  # A shared host's speed swings from one half second to the next.
# The run is long, so that it is captured by default, and the stopwatch ends it early.
SHARED = {"steps": 1_000_000, "threads": 1, "device": "cpu", "eval.times": 1, "eval.episodes": 1}


class Stopwatch:
    """CPU seconds for each update, with the acting and the environments' steps that go with it."""

    seed_axis = True

    def __init__(self) -> None:
        self.marks: list[tuple[float, int]] = []

    def after_updates(self, run: Any) -> None:
        updates = run.agent.learner.updates
        if updates >= WARM_UP + TIMED * len(self.marks):
            now = time.process_time()
            if not self.marks or now >= self.marks[0][0] + LEAST_SECONDS:
                self.marks.append((now, updates))
        if len(self.marks) == 2:
            run.stop()

    def microseconds(self) -> float:
        (start, first), (end, last) = self.marks
        return 1e6 * (end - start) / (last - first)


def steady_state(env: Any, settings: dict[str, Any], **more: Any) -> float:
    stopwatch = Stopwatch()
    callbacks = [*settings.get("callbacks", []), stopwatch]
    # An example that sets its own layers has 64 x 64 too.
    settings = {"network.hidden": [64, 64], **settings, **SHARED, "callbacks": callbacks, **more}
    with tempfile.TemporaryDirectory() as folder:
        dqn.fit(env, folder=Path(folder, "run"), quiet=True, **settings)
    return stopwatch.microseconds()


def squared(error: Any) -> Any:
    return error**2


def double_td(nets: Any, batch: Any) -> Any:
    best = nets.online(batch.next_observation).q.argmax(-1, keepdim=True)
    following = nets.target(batch.next_observation).q.gather(1, best)[:, 0]
    taken = batch.estimate.q.gather(1, batch.action[:, None])[:, 0]
    return (batch.reward + batch.discount * following - taken) ** 2


def compare(rounds: int) -> None:
    def medians(env: Any, *sides: dict[str, Any]) -> list[float]:
        times = [[steady_state(env, side, seed=seed) for side in sides] for seed in range(rounds)]
        return [statistics.median(column) for column in zip(*times, strict=True)]

    print("CPU microseconds an update in the steady state, on a 64 x 64 network: medians")
    sys.path.insert(0, str(EXAMPLES))
    for path in sorted(EXAMPLES.glob("*.py")):
        example = importlib.import_module(path.stem)
        env, settings = getattr(example, "ENV", "CartPole-v1"), example.SETTINGS
        default, plain = medians(env, settings, {**settings, "capture": False})
        print(
            f"  {path.stem:<20} default {default:6.0f}   capture=false {plain:6.0f}   "
            f"{plain / default:5.2f} times faster",
            flush=True,
        )
    own: dict[str, Any] = {"loss=": {"loss": squared}, "losses.td=": {"losses": {"td": double_td}}}
    built_in, *others = medians("CartPole-v1", {}, *own.values())
    for key, taken in zip(own, others, strict=True):
        print(
            f"  {key:<20} own     {taken:6.0f}   built-in      {built_in:6.0f}   "
            f"{taken / built_in:5.2f} times as long"
        )
