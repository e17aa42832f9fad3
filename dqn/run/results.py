"""The end of a run: each seed's policy and result.json, and the summary in the terminal."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dqn.callbacks import CallbackPerSeed, Training
from dqn.common import terminal
from dqn.common.errors import UserError
from dqn.common.events import FINAL_SCORE
from dqn.common.runs import seed_folder, write_errors, write_result
from dqn.run.checkpoints import resume_command
from dqn.run.evaluations import Evaluations, KeepBest
from dqn.run.hardware import device_name
from dqn.run.monitor import Monitor
from dqn.run.policy import POLICY_FILE, Policy, load, save_policy
from dqn.run.scoring import SUCCESS, Scores, known_mean

MADE_FROM_THE_POLICY = ("evaluation.json", "policy.onnx", "video.mp4", "video.gif")

_ALSO_SHOWN = {
    f"eval_{SUCCESS}_mean": "success rate",
    "best_eval_return_mean": "policy.best.pt, on other episodes",
}


@dataclass
class Run:
    """A finished run."""

    folder: Path
    results: list[dict[str, Any]]  # each seed's result.json
    callbacks: dict[int, list[Any]] = field(default_factory=dict)  # each seed's own, as they ended

    @property
    def scores(self) -> dict[int, float]:
        """The final greedy return of each seed that finished."""
        finished = [result for result in self.results if result["status"] == "finished"]
        return {result["seed"]: result["eval_return_mean"] for result in finished}

    def policy(self, seed: int | None = None, **kwargs: Any) -> Policy:
        """The policy of `seed`, or of the first seed. Other arguments go to `dqn.load`."""
        return load(
            seed_folder(self.folder, self.results[0]["seed"] if seed is None else seed), **kwargs
        )


class Diverged(UserError):
    """Raised once the other seeds have finished. `run` holds their results."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.run = run


class Results:
    """Writes each seed's policy and result.json."""

    seed_axis = True

    def __init__(
        self,
        folder: Path,
        about: dict[str, Any],
        policy_description: dict[str, Any],
        monitor: Monitor,
        evaluations: Evaluations,
        best: KeepBest | None,
    ) -> None:
        self.about, self.policy_description = about, policy_description
        self.monitor, self.evaluations, self.best = monitor, evaluations, best
        self.run = Run(folder, [])
        self.status = "finished"  # of each seed that has not diverged

    def on_end(self, run: Training) -> None:
        agent, scores = run.agent, self.evaluations.final
        users = [x.copies for x in run.callbacks.values() if isinstance(x, CallbackPerSeed)]
        for index, seed in enumerate(agent.seeds):
            folder = seed_folder(self.run.folder, seed)
            result: dict[str, Any] = {
                **self.about,
                "seed": seed,
                "steps": agent.steps,
                "updates": agent.learner.updates,
                "episodes": int(agent.episodes[index]),
                "wall_seconds": self.monitor.elapsed(),
                "device": device_name(agent.q.device),
            }
            if not (folder / "result.json").exists():  # The policy is a new one.
                set_aside(folder, MADE_FROM_THE_POLICY, agent.steps)
            if scores is None or seed in run.diverged:
                result |= {
                    "status": "diverged",
                    "error": run.diverged[seed],
                    "eval_return_mean": None,
                }
                with write_errors(folder), contextlib.suppress(FileNotFoundError):
                    # From before the run was extended: it is no longer this seed's final policy.
                    (folder / POLICY_FILE).replace(folder / "policy.before-divergence.pt")
            else:
                result |= {"status": self.status, **self._scores(scores, index)}
                save_policy(folder / POLICY_FILE, agent.q, index, self.policy_description)
            result |= self.best.results.get(index, {}) if self.best else {}
            self.run.results.append(write_result(folder, result))
            self.run.callbacks[seed] = [copies[index] for copies in users]
        if scores is not None:
            run.log({FINAL_SCORE: scores.returns.mean(axis=1)})

    def _scores(self, scores: Scores, index: int) -> dict[str, Any]:
        means = {key: known_mean(values)[index].item() for key, values in scores.info.items()}
        return {
            **{f"eval_{key}_mean": None if math.isnan(x) else x for key, x in means.items()},
            "eval_return_mean": float(scores.returns[index].mean()),
            "eval_return_std": float(scores.returns[index].std()),
            "eval_episodes": scores.returns.shape[1],
            "eval_epsilon": self.evaluations.evaluator.epsilon,
            "eval_episodes_capped": int(scores.capped[index].sum()),
        }


def set_aside(folder: Path, names: Sequence[str], steps: int) -> None:
    """Keep the files that describe an earlier policy, under names that say so."""
    for path in (folder / name for name in names):
        with write_errors(path), contextlib.suppress(FileNotFoundError):
            path.replace(path.with_stem(f"{path.stem}.before-step-{steps}"))


def describe(run: Run, threshold: float | None, cap: int | None, total_steps: int) -> str:
    first = next(result for result in run.results if result["status"] == "finished")
    how = terminal.kind_of_episodes(first["eval_epsilon"])
    title = (
        f"{first['steps']:,} steps and {first['updates']:,} updates "
        f"in {first['wall_seconds']:.1f} s.\n"
        f"Mean return of the final policy over {first['eval_episodes']} {how}:"
    )
    lines = [terminal.summary(title, run.scores, threshold)]
    if first["steps"] < total_steps:
        lines.insert(
            0, f"Stopped before step {total_steps:,}, as stop_at_return or a callback asked."
        )
    for key, words in _ALSO_SHOWN.items():
        if values := [result[key] for result in run.results if result.get(key) is not None]:
            lines.append(f"  {words}: {', '.join(f'{value:.5g}' for value in values)}")
    if capped := sum(result.get("eval_episodes_capped", 0) for result in run.results):
        lines.append(
            f"  {capped} episodes did not end, and were cut at the cap of {cap:,} steps "
            "(eval.max_episode_steps)"
        )
    return "\n".join(lines)


def next_steps(run: Run, total_steps: int) -> str:
    policy = terminal.shown(seed_folder(run.folder, min(run.scores)))
    longer = f"steps={2 * total_steps}"
    lines = [
        "Next:",
        f"  curves:  {terminal.tensorboard_command(run.folder)}",
        f"  go on:   {resume_command(run.folder, longer)}",
        f"  use it:  dqn.load({policy!r}).act(obs)",
    ]
    return "\n".join(lines)
