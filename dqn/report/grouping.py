"""Names each seed's task and setting, after what differs between the runs.

Runs are compared within one environment and one agent, so what a preset or an agent's file sets
never shows as a difference.
"""

import pkgutil
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from fnmatch import translate
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from dqn.common.errors import did_you_mean, require
from dqn.common.runs import flatten
from dqn.common.sweeps import OPERATIONAL
from dqn.report.designs import Family, Values
from dqn.report.labels import Run, differing, grouped, label_runs, varying
from dqn.report.reading import Seed
from dqn.report.searches import trial_of

NO_EFFECT_ON_LEARNING = (
    *("seed", "num_seeds", "resume", "keep_best", "log*", *OPERATIONAL),
    *("eval.episodes", "eval.times", "eval.curve_episodes", "eval.num_envs", "eval.video"),
    *("workers", "plot", "record", "eval_episodes"),  # tabular's
)
# These change what a score means, so runs that differ in one are on different tasks.
TASK = ("env", "time_limit_steps", "horizon", "eval.max_episode_steps", "eval_max_steps")


class Grouping(NamedTuple):
    values: dict[tuple[str, str], Values]  # of each environment and setting
    families: list[Family]
    keys: list[str]  # that vary between the settings on a task, or between the tasks of an id


def name_seeds(
    seeds: list[Seed], by: Sequence[str], ignore: Sequence[str], score_depends_on: Sequence[str]
) -> Grouping:
    """Fill in `env` and `setting`."""
    seeds = [seed for seed in seeds if seed.config]
    _fill_absent_keys(seeds)
    _tell_edited_files_apart(seeds)
    known = {key: None for seed in seeds for key in (*seed.config, *seed.origin)}
    for option, keys in (("by", by), ("ignore", ignore)):
        for key in keys:
            is_known = any(map(_matcher([key]), known))
            require(is_known, f"{option}: no run has the key '{key}'.{did_you_mean(key, known)}")
    task = [*TASK, *score_depends_on]
    is_task, is_asked_for, is_ignored = _matcher(task), _matcher(by), _matcher(ignore)
    task_keys = [
        key for key in known if is_task(key) and not (is_asked_for(key) or is_ignored(key))
    ]
    task_keys = _name_envs(seeds, task_keys)
    is_dropped = _matcher([*NO_EFFECT_ON_LEARNING, *ignore, *task, "folder", "commit"])
    kept = [key for key in known if is_asked_for(key) or not is_dropped(key)]

    grouping = _name_settings(seeds, kept, ignore, set())
    if not is_ignored("commit") and (changed := _with_changed_code(seeds)):
        grouping = _name_settings(seeds, kept, ignore, changed)
    return grouping._replace(keys=grouping.keys + task_keys)


def typed(value: Any) -> str:
    """A value as it would be typed."""
    if isinstance(value, list):
        return f"[{','.join(map(typed, value))}]"
    if isinstance(value, dict):
        keys = sorted(value.keys() - {"_target_"}, key=str)
        name = value.get("_target_", "")  # of a wrapper
        return f"{name}({','.join(f'{k}={typed(value[k])}' for k in keys)})" if keys else str(name)
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _name_settings(
    seeds: list[Seed], keys: list[str], ignore: Sequence[str], by_commit: set[Path]
) -> Grouping:
    described, families, all_runs = {}, [], []
    for agent, own in grouped(seeds, lambda seed: _agent(seed, ignore)).items():
        by_run, runs = grouped(own, lambda seed: seed.folder.parent), []
        for folder, (seed, *_) in by_run.items():
            values = _values(seed.config | seed.origin, keys)
            if folder in by_commit:
                values["commit"] = re.sub(r"(?<=^\w{8})\w+", "", str(seed.origin["commit"]))
            runs.append(Run(folder, seed.env, values, trial_of(folder)))
        labels, its_families = label_runs(agent, runs)
        for run in runs:
            described[run.env, labels[run.folder]] = run.values
            for seed in by_run[run.folder]:
                seed.setting = labels[run.folder]
        families += its_families
        all_runs += runs
    return Grouping(described, families, varying(all_runs))


def _with_changed_code(seeds: list[Seed]) -> set[Path]:
    """If a seed gave another result at another commit, the code is part of its setting."""
    done = [seed for seed in seeds if seed.result]
    changed = {
        setting
        for (_, setting, _), same in grouped(done, lambda s: (s.env, s.setting, s.number)).items()
        if len({seed.origin["commit"] for seed in same}) > 1 and len(set(map(_outcome, same))) > 1
    }
    return {seed.folder.parent for seed in seeds if seed.setting in changed}


def _outcome(seed: Seed) -> str:
    return str([seed.result.get(key) for key in ("eval_return_mean", "episodes", "value_error")])


@cache
def _defaults(command: str) -> dict[str, Any]:
    if command not in ("dqn", "tabular"):
        return {}
    return flatten(asdict(pkgutil.resolve_name(f"{command}.config:Config")()))


def _fill_absent_keys(seeds: list[Seed]) -> None:
    """A run from before a key existed did what the key's default does."""
    for command, own in grouped(seeds, lambda seed: seed.command).items():
        configs = list({id(seed.config): seed.config for seed in own}.values())
        present, defaults = Counter(key for each in configs for key in each), _defaults(command)
        for key in (key for key, count in present.items() if count < len(configs)):
            if key in defaults:
                fill = [defaults[key]]
            elif "kwargs." in key or key.count(".") > 1 or key.partition(".")[0] in defaults:
                continue  # The user's own arguments, of which we know no default.
            else:  # A key that has gone again did nothing while it was off.
                fill = [config[key] for config in configs if not config.get(key, True)][:1]
            for config in configs if fill else ():
                config.setdefault(key, fill[0])


def _tell_edited_files_apart(seeds: list[Seed]) -> None:
    """Where one path has held different things, each gets its digest: maze.txt@3f9c01ab."""
    named = [(seed, key) for seed in seeds for key in seed.files if key in seed.config]
    for (key, path), same in grouped(named, lambda x: (x[1], str(x[0].config[x[1]]))).items():
        if len({seed.files[key] for seed, _ in same}) > 1:
            for seed, _ in same:
                seed.config[key] = f"{path}@{seed.files[key]}"


def _matcher(patterns: Sequence[str]) -> Callable[[str], Any]:
    """A pattern stands for a key, or for a whole section."""
    either = [translate(each) for pattern in patterns for each in (pattern, f"{pattern}.*")]
    return re.compile("|".join(either) or "$^").match


def _agent(seed: Seed, ignore: Sequence[str]) -> str:
    key = "agent" if "agent" in seed.config else "method"
    return f"any {key}" if key in ignore else str(seed.config.get(key))


def _values(config: dict[str, Any], keys: Iterable[str]) -> Values:
    return {key: typed(config[key]) for key in keys if config.get(key) not in (None, {}, [])}


def _name_envs(seeds: list[Seed], task_keys: list[str]) -> list[str]:
    """A task's name is its id, then whatever tells it from the others with that id.

    Returns the keys that do.
    """

    def id_of(seed: Seed) -> str:
        if "env.id" not in task_keys:
            return "any env"
        return str(seed.config.get("env.id") or seed.config.get("dataset"))

    def changed(seed: Seed) -> Iterable[str]:
        # A key at its default does not part one command's runs from the other's, which lack it.
        defaults = _defaults(seed.command) | {"gamma": None}
        return (key for key in sorted(task_keys) if seed.config.get(key) != defaults.get(key))

    telling: dict[str, None] = {}
    for name, own in grouped(seeds, id_of).items():
        rows = [_values(seed.config, changed(seed)) for seed in own]
        keys = [key for key in differing(rows) if key != "env.id"]
        telling |= dict.fromkeys(keys)
        for seed, row in zip(own, rows, strict=True):
            changes = [f"{k.removeprefix('env.kwargs.')}={row[k]}" for k in keys if k in row]
            seed.env = " ".join([name, *changes])
    return list(telling)
