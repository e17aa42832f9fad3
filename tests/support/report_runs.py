"""Run folders with chosen scores and curves, for the report's tests."""

import itertools

import yaml
from omegaconf import OmegaConf

from dqn.common import runs
from dqn.common.events import EventLog

LOW, HIGH = [1, 2, 3, 4, 50], [60, 70, 80, 90, 101]


def writer(tmp_path):
    """Writes a run. A score may be None (unfinished), "x" (diverged) or a whole result."""
    numbers = itertools.count()

    def write(
        scores=(1,), env="A-v0", agent="default", seed=0, name=None, commit="abc", **settings
    ):
        folder = tmp_path / (name or f"job-{next(numbers)}")
        config = OmegaConf.create({"env": {"id": env, "kwargs": {}}, "agent": agent, "steps": 100})
        for key, value in {"seed": seed, "num_seeds": len(scores), **settings}.items():
            OmegaConf.update(config, key, value)
        folder.mkdir(parents=True)
        about = {"format": 1, "command": "dqn", "git_commit": commit}
        content = {**OmegaConf.to_container(config), "about": about}
        (folder / "config.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        for number, score in enumerate(scores, seed):
            result = {"status": "finished", "eval_return_mean": score}
            if isinstance(score, dict):
                result = {"status": "finished", **score}
            if score == "x":
                result = {
                    "status": "diverged",
                    "error": "the loss is nan",
                    "eval_return_mean": None,
                }
            if score is not None:
                runs.write_result(folder / f"seed-{number}", {"steps": 100, **result})
        return folder

    return write


def log(folder, returns, seed=0):
    events = EventLog(folder / f"seed-{seed}")
    for step, value in returns.items():
        events.scalars(step, {"episode/return": value, "time/seconds": step / 10})
    return events


def rows(report, env):
    return report.summary[report.summary.env == env].set_index("setting")
