"""The end of a run: each seed's policy and result.json, and the summary in the terminal."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqn.common import terminal
from dqn.common.errors import UserError
from dqn.common.events import FINAL_SCORE
from dqn.common.runs import seed_folder, write_errors, write_result
from dqn.evaluation import Scores
from dqn.policy import POLICY_FILE, Policy, load, save_policy
from dqn.run.checkpoints import resume_command
from dqn.run.hardware import device_name
from dqn.run.monitor import Monitor

MADE_FROM_THE_POLICY = ("evaluation.json", "policy.onnx", "video.mp4", "video.gif")


@dataclass
class Run:
    """A finished run."""

    folder: Path
    results: list[dict[str, Any]]  # each seed's result.json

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


def save_results(monitor: Monitor, scores: Scores | None, task: dict[str, Any]) -> Run:
    agent, config = monitor.agent, monitor.config
    results = []
    for index, seed in enumerate(config.seeds):
        folder = seed_folder(monitor.folder, seed)
        result: dict[str, Any] = {
            "env": config.env.id,
            "task": task,
            "agent": config.agent,
            "seed": seed,
            "steps": agent.steps,
            "updates": agent.learner.updates,
            "episodes": int(agent.episodes[index]),
            "wall_seconds": monitor.elapsed(),
            "device": device_name(agent.replay.device),
        }
        if not (folder / "result.json").exists():  # The policy is a new one.
            set_aside(folder, MADE_FROM_THE_POLICY, agent.steps)
        if scores is None or seed in monitor.diverged:
            result |= {
                "status": "diverged",
                "error": monitor.diverged[seed],
                "eval_return_mean": None,
            }
            with write_errors(folder), contextlib.suppress(FileNotFoundError):
                # From before the run was extended: it is no longer this seed's final policy.
                (folder / POLICY_FILE).replace(folder / "policy.before-divergence.pt")
        else:
            returns = scores.returns[index]
            result |= {
                "status": "finished",
                "eval_return_mean": float(returns.mean()),
                "eval_return_std": float(returns.std()),
                "eval_episodes": len(returns),
                "eval_epsilon": config.eval.epsilon,
                "eval_episodes_capped": int(scores.capped[index].sum()),
            }
            save_policy(folder, agent.q, index)
        results.append(write_result(folder, result))
    if scores is not None:
        monitor.write({FINAL_SCORE: scores.returns.mean(axis=1)})
    return Run(monitor.folder, results)


def set_aside(folder: Path, names: Sequence[str], steps: int) -> None:
    """Keep the files that describe an earlier policy, under names that say so."""
    for path in (folder / name for name in names):
        with write_errors(path), contextlib.suppress(FileNotFoundError):
            path.replace(path.with_stem(f"{path.stem}.before-step-{steps}"))


def describe(run: Run, threshold: float | None, cap: int | None) -> str:
    first = next(result for result in run.results if result["status"] == "finished")
    how = terminal.kind_of_episodes(first["eval_epsilon"])
    title = (
        f"{first['steps']:,} steps and {first['updates']:,} updates "
        f"in {first['wall_seconds']:.1f} s.\n"
        f"Mean return of the final policy over {first['eval_episodes']} {how}:"
    )
    lines = [terminal.summary(title, run.scores, threshold)]
    if capped := sum(result.get("eval_episodes_capped", 0) for result in run.results):
        lines.append(
            f"  {capped} episodes did not end, and were cut at the cap of {cap:,} steps "
            "(eval.max_episode_steps)"
        )
    policy = terminal.shown(seed_folder(run.folder, first["seed"]))
    longer = f"steps={2 * first['steps']}"
    lines += [
        "Next:",
        f"  curves:  {terminal.tensorboard_command(run.folder)}",
        f"  go on:   {resume_command(run.folder, longer)}",
        f"  use it:  dqn.load({policy!r}).act(obs)",
    ]
    return "\n".join(lines)
