"""What a run prints at its start and end, and the picture of its policy."""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

from dqn.common import runs, terminal
from tabular.config import METHODS, Config, described, evaluates_policy, is_monte_carlo
from tabular.problems.envs import Layout
from tabular.problems.problem import Problem
from tabular.tables import Tables

PICTURE_FILE = "policy.png"
MOST_ROWS, MOST_COLUMNS = 20, 24  # of a table in the terminal


def say(text: str) -> None:
    """Print arrows and labels even to a stream that cannot encode them."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def opening(config: Config, problem: Problem | None, folder: Path) -> str:
    last = config.seed + config.num_seeds - 1
    seeds = f"seed {last}" if config.num_seeds == 1 else f"seeds {config.seed} to {last}"
    lines = [
        f"{config.env.id or described(config.dataset)}, {config.method}, gamma {config.gamma:g}"
    ]
    if problem and config.learns_online:
        length = f"{config.episodes:,} episodes" if config.episodes else f"{config.steps:,} steps"
        lines[0] += f", {seeds}, {length}"
        why = f", because {problem.why_no_model}" if problem.why_no_model else ""
        source = "its exact model, compiled" if problem.samples_model else f"env.step{why}"
        lines.append(f"  experience: {source}")
    return "\n".join([*lines, f"  folder: {terminal.shown(folder)}"])


def closing(
    config: Config, problem: Problem | None, folder: Path, results: list[Any], tables: Tables
) -> str:
    first = results[0]
    lines = ["", *_policy_lines(config, problem, tables), ""]
    counts = f"{first['steps']:,} steps and {first['updates']:,} updates"
    if METHODS[config.method].kind == "exact":
        counts = f"{first['updates']:,} iterations"
    lines.append(f"{counts} in {first['wall_seconds']:.2f} s.")

    def over_seeds(title: str, key: str) -> None:
        scores = {result["seed"]: result[key] for result in results if result.get(key) is not None}
        if scores:
            lines.append(terminal.summary(title, scores))

    if "start_value" in first:
        lines.append(f"Expected return from the start: {first['start_value']:.7f}")
    if "optimal_value" in first:
        optimum = first["optimal_value"]
        over_seeds(
            f"Exact value of the greedy policy (the optimum is {optimum:.5g}):", "policy_value"
        )
    elif "value_error" in first:
        over_seeds("Root mean square error of V against the exact values:", "value_error")
    episodes = f"{config.eval_episodes} fresh episodes"
    over_seeds(f"Mean undiscounted return of the final policy over {episodes}:", "eval_return_mean")
    lines += [f"Note: {note}." for note in _notes(config, results)]

    seed = runs.seed_folder(folder, first["seed"])
    lines += ["Next:", f"  tables:  tabular.load({terminal.shown(seed)!r})"]
    if (seed / PICTURE_FILE).exists():
        lines.append(f"  picture: {terminal.shown(seed / PICTURE_FILE)}")
    if config.learns_online:
        lines.append(f"  curves:  {terminal.tensorboard_command(folder)}")
    return "\n".join(lines)


def save_picture(problem: Problem, tables: Tables, seed_folder: Path) -> None:
    """Arrows over a heat map for a grid, and the strategy chart for Blackjack."""
    if problem.layout or problem.is_blackjack:
        from tabular import plots  # Matplotlib takes a third of a second to import.

        plots.save(plots.policy_figure(problem, tables), seed_folder / PICTURE_FILE)


def _notes(config: Config, results: list[Any]) -> list[str]:
    def total(key: str) -> int:
        return sum(result.get(key, 0) for result in results[: None if config.learns_online else 1])

    notes = list(results[0].get("notes", ()))
    monte_carlo = is_monte_carlo(config)
    if monte_carlo and (cut := total("truncated_episodes")):
        left_out = config.truncated_episodes == "discard"
        fate = "left out" if left_out else "completed with the estimate of their last state"
        notes.append(f"{cut:,} of {total('episodes'):,} episodes were truncated, and {fate}")
    if config.truncated_episodes != "discard" and (cut := total("episodes_cut_in_unknown_states")):
        notes.append(
            f"{cut:,} episodes stop in states that the data never leaves; those count as 0"
        )
    if config.episodes and any(result["episodes"] < config.episodes for result in results):
        notes.append(f"the {config.steps:,} steps ran out before the episodes did: raise steps")
    if any(result.get("never_ends") for result in results):
        notes.append("a greedy policy never ends, so it has no exact value at gamma 1")
    if capped := total("eval_episodes_capped"):
        notes.append(
            f"{capped} evaluation episodes did not end, and were cut at the cap of "
            f"{config.eval_max_steps:,} steps (eval_max_steps)"
        )
    return notes


def _policy_lines(config: Config, problem: Problem | None, tables: Tables) -> list[str]:
    V = tables.V.ravel()
    policy = tables.policy.reshape(len(V), -1)
    chooses = not evaluates_policy(config)
    if problem and problem.is_blackjack and chooses:
        return _strategy_chart(tables.policy)
    if (
        problem
        and problem.layout
        and np.less_equal(problem.layout.shape, (MOST_ROWS, MOST_COLUMNS)).all()
    ):
        return _grid(problem.layout, V, policy if chooses else None)

    states = np.arange(len(V))
    if problem and problem.model is not None:
        states = np.flatnonzero(problem.acted_in)
    elif tables.visits is not None:
        states = np.flatnonzero(tables.visits.reshape(len(V), -1).any(axis=1))
    rows = [["state", "V", "action" if chooses else ""]]
    for state in states[:MOST_ROWS].tolist():
        action = int(policy[state].argmax())
        if problem:
            names = [problem.states.value(state), problem.actions.value(action)]
        else:
            names = [_label(tables.states, state), _label(tables.actions, action)]
        rows.append([str(names[0]), f"{V[state]:.6g}", str(names[1]) if chooses else ""])
    more = [f"... and {len(states) - MOST_ROWS:,} more states"] if len(states) > MOST_ROWS else []
    return _aligned(rows) + more


def _label(labels: np.ndarray | None, index: int) -> str:
    text = str(index if labels is None else labels[index])
    return text if text.isprintable() else repr(text)


def _grid(layout: Layout, V: np.ndarray, policy: np.ndarray | None) -> list[str]:
    decimals = max(0, 2 - math.floor(math.log10(abs(V).max(initial=1e-4))))

    def cell(state: int, kind: str) -> str:
        if kind not in layout.STANDING:
            return kind
        arrow = "" if policy is None else f" {layout.arrows[policy[state].argmax()]}"
        return f"{V[state]:.{decimals}f}{arrow}"

    cells = [cell(state, kind) for state, kind in enumerate("".join(layout.rows))]
    return _aligned(np.reshape(cells, layout.shape).tolist())


def _strategy_chart(policy: np.ndarray) -> list[str]:
    dealer = " ".join(["A", *map(str, range(2, 11))])
    lines = [
        "H hits, S sticks",
        f"sum  {'no usable ace':<24}usable ace",
        f"     {dealer:<24}{dealer}",
    ]
    for total in range(21, 11, -1):
        hard, soft = (
            " ".join("SH"[a] for a in policy[total, 1:, ace].argmax(-1)) for ace in (0, 1)
        )
        lines.append(f"{total:>3}  {hard:<24}{soft}")
    return lines


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
