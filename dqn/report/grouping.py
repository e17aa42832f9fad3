"""Names each seed's environment and setting, after what differs between the runs.

Runs are compared within one environment and one agent, so what a preset or an agent's file sets
never shows as a difference.
"""

import pkgutil
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict
from fnmatch import translate
from functools import cache
from typing import Any

from dqn.common.errors import did_you_mean, require
from dqn.common.runs import flatten
from dqn.common.sweeps import OPERATIONAL
from dqn.report.reading import Seed

Values = dict[str, str]  # a run's settings, as they would be typed

NO_EFFECT_ON_LEARNING = (
    *("seed", "num_seeds", "resume", "log*", *OPERATIONAL),
    *("eval.episodes", "eval.times", "eval.curve_episodes", "eval.num_envs", "eval.video"),
    *("workers", "plot", "record", "eval_episodes"),  # tabular's
)
# These change what a score means, so runs that differ in one are on different tasks.
TASK = ("env", "time_limit_steps", "horizon", "eval.max_episode_steps", "eval_max_steps")
MOST_KEYS_IN_A_LABEL = 3  # Past this, a label holds only the keys that it needs to be unique.
UNSET, PER_ENV = "unset", "per env"


def grouped[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def natural(text: str) -> list[Any]:
    """A key that sorts 2 before 10, and 5e-05 before 0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def name_seeds(
    seeds: list[Seed], by: Sequence[str], ignore: Sequence[str], score_depends_on: Sequence[str]
) -> dict[tuple[str, str], Values]:
    """Fill in `env` and `setting`. Returns the values of each environment and setting."""
    seeds = [seed for seed in seeds if seed.config]
    _fill_absent_keys(seeds)
    known = {key: None for seed in seeds for key in (*seed.config, *seed.origin)}
    for option, keys in (("by", by), ("ignore", ignore)):
        for key in keys:
            is_known = any(map(_matcher([key]), known))
            require(is_known, f"{option}: no run has the key '{key}'.{did_you_mean(key, known)}")
    task = [*TASK, *score_depends_on]
    is_task, is_asked_for, is_ignored = _matcher(task), _matcher(by), _matcher(ignore)
    _name_envs(seeds, [k for k in known if is_task(k) and not (is_asked_for(k) or is_ignored(k))])
    is_dropped = _matcher([*NO_EFFECT_ON_LEARNING, *ignore, *task, "folder", "commit"])
    kept = [key for key in known if is_asked_for(key) or not is_dropped(key)]

    described = {}
    for agent, own in grouped(seeds, lambda seed: _agent(seed, ignore)).items():
        runs = list(grouped(own, lambda seed: seed.folder.parent).values())
        values = [_values(run[0].config | run[0].origin, kept) for run in runs]
        labels = _labels(agent, [run[0].env for run in runs], values)
        for run, label, row in zip(runs, labels, values, strict=True):
            described[run[0].env, label] = row
            for seed in run:
                seed.setting = label
    if not is_ignored("commit"):
        _split_changed_code(seeds, described)
    return described


def differing(rows: Iterable[Values]) -> list[str]:
    """The keys that have more than one value."""
    rows = list(rows)
    keys = {key: None for row in rows for key in row}
    return [key for key in keys if len({row.get(key) for row in rows}) > 1]


@cache
def _defaults(command: str) -> dict[str, Any]:
    if command not in ("dqn", "tabular"):
        return {}
    return flatten(asdict(pkgutil.resolve_name(f"{command}.config:Config")()))


def _changed(seed: Seed, keys: list[str]) -> list[str]:
    """A key at its default does not part one command's runs from the other's, which lack it."""
    defaults = _defaults(seed.command)
    return [key for key in keys if key == "gamma" or seed.config.get(key) != defaults.get(key)]


def _fill_absent_keys(seeds: list[Seed]) -> None:
    """A run from before a key existed did what the key's default does."""
    for command, own in grouped(seeds, lambda seed: seed.command).items():
        configs = list({id(seed.config): seed.config for seed in own}.values())
        present = Counter(key for config in configs for key in config)
        absent = [key for key, count in present.items() if count < len(configs)]
        defaults = _defaults(command)
        for key in absent:
            if key in defaults:
                fill = [defaults[key]]
            elif "kwargs." in key or key.rpartition(".")[0] in defaults:
                continue  # The user's own arguments, of which we know no default.
            else:  # A key that has gone again did nothing while it was off.
                fill = [config[key] for config in configs if not config.get(key, True)][:1]
            for config in configs if fill else ():
                config.setdefault(key, fill[0])


def _split_changed_code(seeds: list[Seed], described: dict[tuple[str, str], Values]) -> None:
    """If a seed gave another result at another commit, the code is part of its setting."""
    done = [seed for seed in seeds if seed.result]
    changed = {
        setting
        for (_, setting, _), same in grouped(done, lambda s: (s.env, s.setting, s.number)).items()
        if len({seed.origin["commit"] for seed in same}) > 1 and len(set(map(_outcome, same))) > 1
    }
    for seed in seeds:
        if seed.setting in changed:
            commit = re.sub(r"(?<=^\w{8})\w+", "", str(seed.origin["commit"]))
            values = described[seed.env, seed.setting] | {"commit": commit}
            seed.setting += f" commit={commit}"
            described[seed.env, seed.setting] = values
    for key in [key for key in described if key[1] in changed]:
        del described[key]


def _outcome(seed: Seed) -> str:
    return str([seed.result.get(key) for key in ("eval_return_mean", "episodes", "value_error")])


def _matcher(patterns: Sequence[str]) -> Callable[[str], Any]:
    """A pattern stands for a key, or for a whole section."""
    either = [translate(each) for pattern in patterns for each in (pattern, f"{pattern}.*")]
    return re.compile("|".join(either) or "$^").match


def _agent(seed: Seed, ignore: Sequence[str]) -> str:
    key = "agent" if "agent" in seed.config else "method"
    return f"any {key}" if key in ignore else str(seed.config.get(key))


def _values(config: dict[str, Any], keys: Iterable[str]) -> Values:
    return {key: _typed(config[key]) for key in keys if config.get(key) not in (None, {}, [])}


def _typed(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    if isinstance(value, dict):
        inner = [
            f"{key}={_typed(value[key])}" for key in sorted(value, key=str) if key != "_target_"
        ]
        name = value.get("_target_", "")  # of a wrapper
        return f"{name}({','.join(inner)})" if inner else str(name)
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _name_envs(seeds: list[Seed], task_keys: list[str]) -> None:
    """A task's name is its id, then whatever tells it from the other tasks with that id."""

    def id_of(seed: Seed) -> str:
        if "env.id" not in task_keys:
            return "any env"
        return str(seed.config.get("env.id") or seed.config.get("dataset"))

    for name, own in grouped(seeds, id_of).items():
        rows = [_values(seed.config, _changed(seed, sorted(task_keys))) for seed in own]
        keys = [key for key in differing(rows) if key != "env.id"]
        for seed, row in zip(own, rows, strict=True):
            changes = [
                f"{key.removeprefix('env.kwargs.')}={row[key]}" for key in keys if key in row
            ]
            seed.env = " ".join([name, *changes])


def _labels(agent: str, envs: list[str], runs: list[Values]) -> list[str]:
    """A label for each run of one agent."""
    by_env = grouped(range(len(runs)), envs.__getitem__).values()
    keys = list({key: None for own in by_env for key in differing(runs[i] for i in own)})
    if len(keys) > MOST_KEYS_IN_A_LABEL:
        keys = _fewest_keys(keys, envs, runs)
    columns = [
        _shortened(_across_envs(envs, [run.get(key, UNSET) for run in runs])) for key in keys
    ]
    rows = [tuple(column[index] for column in columns) for index in range(len(runs))]
    # In an ablation most settings share each key's value, and only the odd one out needs naming.
    settings = set(rows)
    counts = [Counter(column) for column in zip(*settings, strict=True)]

    def label(row: tuple[str, ...]) -> str:
        unusual = [
            f"{key}={value}"
            for key, value, count in zip(keys, row, counts, strict=True)
            if 2 * count[value] <= len(settings) and value not in (UNSET, PER_ENV)
        ]
        return " ".join([agent, *(each for each in unusual if not each.endswith(".enabled=true"))])

    labels = {row: label(row) for row in settings}
    if len(set(labels.values())) < len(settings):
        labels = {row: " ".join([agent, *map("{}={}".format, keys, row)]) for row in settings}
    return [labels[row] for row in rows]


def _fewest_keys(keys: list[str], envs: list[str], runs: list[Values]) -> list[str]:
    def count(chosen: list[str]) -> int:
        return len({(env, *map(run.get, chosen)) for env, run in zip(envs, runs, strict=True)})

    chosen: list[str] = []
    # Of keys that tell as much, the one with the fewest values depends least on the presets.
    plainest_first = sorted(keys, key=lambda key: len({run.get(key) for run in runs}))
    while count(chosen) < count(keys):
        chosen.append(max(plainest_first, key=lambda key: count([*chosen, key])))
    return [key for key in keys if key in chosen]


def _across_envs(envs: list[str], column: list[str]) -> list[str]:
    """Where each environment has one value beside those that all share, it is its preset's."""
    pairs = grouped(zip(envs, column, strict=True), lambda pair: pair[0]).values()
    by_env = [{value for _, value in own} for own in pairs]
    shared = set.intersection(*by_env)
    if all(len(values - shared) == 1 for values in by_env):
        return [value if value in shared else PER_ENV for value in column]
    return column


def _shortened(column: list[str]) -> list[str]:
    """A search draws numbers with many digits. Keep three, unless two values would then be one."""
    short = {
        value: f"{float(value):.3g}" if re.fullmatch(r"-?\d\.\d{6,}(e-\d+)?", value) else value
        for value in column
    }
    return [short[value] for value in column] if len(set(short.values())) == len(short) else column
