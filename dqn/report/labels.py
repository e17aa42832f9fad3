"""Names the settings of one agent, after what differs between its runs on one environment."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from dqn.report import searches
from dqn.report.designs import SEARCH, Family, Values, design_of

MOST_KEYS_IN_A_LABEL = 3  # Past this, a label holds only the keys that it needs to be unique.
UNSET, PER_ENV = "unset", "per env"


class Run(NamedTuple):
    folder: Path
    env: str
    values: Values
    trial: searches.Trial | None


def grouped[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def natural(text: str) -> list[Any]:
    """A key that sorts 2 before 10, and 5e-05 before 0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def differing(rows: Iterable[Values]) -> list[str]:
    """The keys that have more than one value."""
    rows = list(rows)
    keys = {key: None for row in rows for key in row}
    return [key for key in keys if len({row.get(key) for row in rows}) > 1]


def varying(runs: Iterable[Run]) -> list[str]:
    """The keys that differ within an environment, which leaves out what its preset sets."""
    by_env = grouped(runs, lambda run: run.env).values()
    return list({key: None for own in by_env for key in differing(run.values for run in own)})


def label_runs(agent: str, runs: list[Run]) -> tuple[dict[Path, str], list[Family]]:
    """Each run's label, by its folder; and the families that the labels fall into."""
    by_folder = grouped(runs, lambda run: run.trial.search if run.trial else None)
    found = {each: own for each, own in by_folder.items() if each and _is_search(each, own)}
    others = [run for run in runs if not (run.trial and run.trial.search in found)]
    parts = [_label_others(agent, others)] if others else []
    for folder, own in found.items():
        is_unique = sum(each.name == folder.name for each in found) == 1
        where = f" {folder.name if is_unique else folder}" if others or len(found) > 1 else ""
        parts.append(_label_trials(agent + where, own, searches.read_space(folder) or {}))
    labels = {folder: label for own, _ in parts for folder, label in own.items()}
    return labels, [family for _, family in parts]


def _is_rerun(run: Run) -> bool:
    return run.trial is not None and run.trial.name == searches.RERUN


def _point(run: Run, keys: list[str]) -> Values:
    return {key: run.values.get(key, UNSET) for key in keys}


def _is_search(folder: Path, runs: list[Run]) -> bool:
    """People also call the repeats of one setting trial-1 and trial-2."""
    trials = [run for run in runs if not _is_rerun(run)]
    keys = varying(trials)
    is_described = searches.read_space(folder) is not None
    return is_described or design_of([_point(run, keys) for run in trials], 3) == SEARCH


def _label_trials(
    name: str, runs: list[Run], space: dict[str, bool]
) -> tuple[dict[Path, str], Family]:
    trials = sorted(
        (run for run in runs if not _is_rerun(run)), key=lambda x: natural(str(x.folder))
    )
    keys, labels = varying(trials), dict[Path, str]()
    family = Family(name, SEARCH, {}, space)
    # A search may draw the same values twice.
    for same in grouped(trials, lambda run: tuple(_point(run, keys).values())).values():
        label = f"{name} {same[0].trial and same[0].trial.name}"
        while label in family.points:
            label += "'"
        family.points[label] = _point(same[0], keys)
        labels |= {run.folder: label for run in same}
    for run in filter(_is_rerun, runs):
        labels[run.folder] = family.rerun = f"{name} {searches.RERUN}"
    return labels, family


def _label_others(agent: str, runs: list[Run]) -> tuple[dict[Path, str], Family]:
    envs, values, keys = [run.env for run in runs], [run.values for run in runs], varying(runs)
    columns = {key: _across_envs(envs, [own.get(key, UNSET) for own in values]) for key in keys}
    points = [{key: columns[key][index] for key in keys} for index in range(len(runs))]
    design = design_of(points)
    if len(keys) > MOST_KEYS_IN_A_LABEL and design != SEARCH:
        keys = _fewest_keys(keys, envs, values)
    short = [_shortened(columns[key]) for key in keys]
    labels = _labels(agent, keys, [tuple(own[i] for own in short) for i in range(len(runs))])
    kept = [{key: point[key] for key in keys} for point in points]
    family = Family(agent, design, dict(zip(labels, kept, strict=True)))
    return {run.folder: label for run, label in zip(runs, labels, strict=True)}, family


def _labels(agent: str, keys: list[str], rows: list[tuple[str, ...]]) -> list[str]:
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
