"""Names each seed's environment and setting, after what differs between the runs.

Runs are compared within one environment and one agent, so what a preset or an agent's file sets
never shows as a difference.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from fnmatch import translate
from typing import Any, TypeVar

from dqn.common.errors import did_you_mean, require
from dqn.common.sweeps import OPERATIONAL
from dqn.report.reading import Seed

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Values = dict[str, str]  # a run's settings, as they would be typed

NO_EFFECT_ON_LEARNING = (
    *("seed", "num_seeds", "resume", "log*", *OPERATIONAL),
    *("eval.episodes", "eval.times", "eval.curve_episodes", "eval.num_envs", "eval.video"),
    *("workers", "plot", "record", "eval_episodes"),  # tabular's
)
MOST_KEYS_IN_A_LABEL = 3  # Past this, a label holds only the keys that it needs to be unique.
UNSET, PER_ENV = "unset", "per env"


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def natural(text: str) -> list[Any]:
    """A key that sorts 2 before 10, and 5e-05 before 0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def name_seeds(
    seeds: list[Seed], by: Sequence[str], ignore: Sequence[str]
) -> dict[tuple[str, str], Values]:
    """Fill in `env` and `setting`. Returns the values of each environment and setting."""
    seeds = [seed for seed in seeds if seed.config]
    known = {key: None for seed in seeds for key in (*seed.config, *seed.origin)}
    for option, keys in (("by", by), ("ignore", ignore)):
        for key in keys:
            is_known = any(map(_matcher([key]), known))
            require(is_known, f"{option}: no run has the key '{key}'.{did_you_mean(key, known)}")
    _name_envs(seeds, ignore)
    dropped = _matcher(
        [*NO_EFFECT_ON_LEARNING, *ignore, "env.id", "env.kwargs", "folder", "commit"]
    )
    kept = [key for key in known if _matcher(by)(key) or not dropped(key)]

    described = {}
    for agent, own in grouped(seeds, lambda seed: _agent(seed, ignore)).items():
        runs = list(grouped(own, lambda seed: seed.folder.parent).values())
        values = [_values(run[0].config | run[0].origin, kept) for run in runs]
        labels = _labels(agent, [run[0].env for run in runs], values)
        for run, label, row in zip(runs, labels, values, strict=True):
            described[run[0].env, label] = row
            for seed in run:
                seed.setting = label
    return described


def differing(rows: Iterable[Values]) -> list[str]:
    """The keys that have more than one value."""
    rows = list(rows)
    keys = {key: None for row in rows for key in row}
    return [key for key in keys if len({row.get(key) for row in rows}) > 1]


def _matcher(patterns: Sequence[str]) -> Callable[[str], Any]:
    """A pattern stands for a key, or for a whole section."""
    either = [translate(each) for pattern in patterns for each in (pattern, f"{pattern}.*")]
    return re.compile("|".join(either) or "$^").match


def _agent(seed: Seed, ignore: Sequence[str]) -> str:
    key = "agent" if "agent" in seed.config else "method"
    return f"any {key}" if key in ignore else str(seed.config.get(key))


def _values(config: dict[str, Any], keys: Iterable[str]) -> Values:
    return {key: _typed(config[key]) for key in keys if config.get(key) not in (None, {})}


def _typed(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _name_envs(seeds: list[Seed], ignore: Sequence[str]) -> None:
    """Other arguments make another task, whose scores cannot be pooled with the first's."""
    prefix, ignored = "env.kwargs.", _matcher(ignore)
    by_id = grouped(
        seeds, lambda seed: str(seed.config.get("env.id") or seed.config.get("dataset"))
    )
    for name, own in by_id.items():
        keys = sorted({key for seed in own for key in seed.config if key.startswith(prefix)})
        rows = [_values(seed.config, (key for key in keys if not ignored(key))) for seed in own]
        keys = differing(rows)
        for seed, row in zip(own, rows, strict=True):
            changes = [f"{key.removeprefix(prefix)}={row[key]}" for key in keys if key in row]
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
