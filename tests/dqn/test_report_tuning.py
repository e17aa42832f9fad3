"""Grids, searches, the scores of a whole curve, and the tables that leave the report."""

import copy
import itertools
import json

import matplotlib
import numpy as np
import pandas as pd
import pytest
from report_runs import HIGH, LOW, log, rows, writer

import dqn.report
import tabular
from dqn import UserError
from dqn.common.events import EventLog
from dqn.report import curves, drawing, figures, intervals, latex, reading, sweep_figures, tuning

RATES, DEPTHS = (1e-4, 1e-3, 1e-2, 1e-1), (1, 2, 3)
NOISE = np.array([-0.2, -0.1, 0, 0.1, 0.2])


@pytest.fixture
def add(tmp_path):
    return writer(tmp_path)


def add_grid(add, score, **more):
    for rate, depth in itertools.product(RATES, DEPTHS):
        add((score(rate, depth) + NOISE).tolist(), lr=rate, n_step=depth, **more)


def peak(rate, depth):
    return 100 - 10 * abs(np.log10(rate) + 3) - 3 * abs(depth - 2)


def drawn(report):
    with matplotlib.rc_context(drawing.STYLE):
        return {each.name: each.figure for each in sweep_figures.draw_all(report)}


def test_a_grid_has_no_baseline_and_a_curve_for_each_key(add, tmp_path):
    add_grid(add, peak)
    report = dqn.report.load(tmp_path)
    assert not report.baseline and report.summary.baseline.isna().all()
    assert report.summary.verdict.tolist() == ["highest"] + ["worse"] * 11
    assert report.summary[["lr", "n_step"]].values[0].tolist() == [1e-3, 2]
    along = {key: own for key, own in report.sensitivity.groupby("key")}
    assert along["lr"].value.tolist() == list(RATES)
    assert along["lr"].iqm.tolist() == pytest.approx([90, 100, 90, 80])
    assert along["n_step"].iqm.tolist() == pytest.approx([97, 100, 97])
    assert (along["lr"].iqm_low < along["lr"].iqm).all()
    pictures = drawn(report)
    assert [axes.get_xscale() for axes in pictures["sensitivity"].axes] == ["log", "linear"]
    cells = {text.get_position(): text.get_text() for text in pictures["heat_map"].axes[0].texts}
    assert (len(cells), cells[1, 1], cells[3, 0]) == (12, "100", "77")
    assert report.tuned.iqm.tolist() == pytest.approx([100])  # A clear winner owes luck nothing.


def test_a_fixed_agent_beside_a_grid_is_the_baseline(add, tmp_path):
    add_grid(add, peak)
    add((90 + NOISE).tolist(), agent="vanilla")
    table = rows(dqn.report.load(tmp_path), "A-v0")
    verdicts = [table.verdict[f"default lr={rate} n_step=2"] for rate in RATES]
    assert verdicts == ["no clear difference", "better", "no clear difference", "worse"]


def test_changing_one_key_at_a_time_keeps_the_unchanged_run_as_baseline(add, tmp_path):
    for rate, depth in [*((rate, 2) for rate in RATES), (1e-2, 1), (1e-2, 3)]:
        add([peak(rate, depth)], lr=rate, n_step=depth)
    report = dqn.report.load(tmp_path)
    assert report.baseline == "default lr=0.01"
    assert report.sensitivity.iqm.tolist() == pytest.approx([90, 100, 90, 80, 87, 90, 87])


@pytest.mark.parametrize(
    ("envs", "seeds", "baseline", "kind"),
    [(1, 10, None, "normal"), (1, 5, "n_step=1", "solved or not"), (2, 5, "n_step=1", "normal")],
)
def test_equal_settings_are_seldom_called_different(
    add, tmp_path, monkeypatch, envs, seeds, baseline, kind
):
    monkeypatch.setattr(intervals, "RESAMPLES", 2)  # No verdict rests on the bootstrap.
    for env, depth in itertools.product(range(envs), range(1, 13)):
        add([-10, *[10] * (seeds - 1)], env=f"E{env}-v0", n_step=depth)
    loaded, random = dqn.report.load(tmp_path, baseline=baseline), np.random.default_rng(0)
    false = by_intervals_alone = 0
    for _ in range(100):
        report = copy.copy(loaded)
        for seed in report.found:
            solved = 0.1 * random.normal() + (random.random() < 0.5)
            seed.score = random.normal() if kind == "normal" else solved
        false += report.summary.verdict.isin(["better", "worse"]).any()
        by_intervals_alone += ((report.summary.p_low > 0.5) | (report.summary.p_high < 0.5)).any()
    assert false <= 5 and by_intervals_alone > 15


def test_the_maximum_of_equal_settings_loses_its_bias():
    random, naive, corrected = np.random.default_rng(0), [], []
    for _ in range(200):
        scores = sorted(random.normal(size=(12, 1, 6)), key=lambda x: -intervals.iqm(*x))
        naive.append(intervals.iqm(*scores[0]))
        corrected.append(naive[-1] - tuning.optimism(scores))
    assert np.mean(naive) > 0.6 and abs(np.mean(corrected)) < 0.1


def test_one_setting_for_all_environments_is_set_against_one_for_each(add, tmp_path):
    for env, scores in {"A-v0": (10, 6, 0), "B-v0": (0, 7, 10)}.items():
        for depth, score in zip(DEPTHS, scores, strict=True):
            add([score] * 3, env=env, n_step=depth)
    (row,) = dqn.report.load(tmp_path).per_env_tuning.itertuples()
    assert row.setting == "default n_step=2"
    assert (row.one_setting, row.per_env, row.gain) == pytest.approx((0.65, 1, 0.35))


def add_search(add, folder="trial-{}", count=30, prune=False, **more):
    random = np.random.default_rng(0)
    for index in range(count):
        rate, tau, depth = 10 ** random.uniform(-4, -1), random.random(), int(random.choice(DEPTHS))
        scores = (peak(rate, 2) + 4 * tau + 0.3 * random.normal(size=4)).tolist()
        if prune and rate > 0.02:
            scores = [{"status": "pruned", "steps": 20, "eval_return_mean": 1000}] * 4
        keys = {"lr": rate, "tau": tau, "n_step": depth}
        add(scores, name=folder.format(index), seed=1000, **keys, **more)


@pytest.mark.parametrize("folder", ["trial-{}", "{}"])
def test_a_search_is_known_by_its_keys_varying_together(add, tmp_path, folder):
    add_search(add, folder)
    report = dqn.report.load(tmp_path)
    assert set(report.summary.verdict) == {"trial"} and "too few seeds" not in str(report)
    label = report.settings[0]
    assert label == "default trial-0" if "trial" in folder else label.count("=") == 3
    shares = report.importances.set_index("key").importance
    assert shares.index.tolist() == ["lr", "tau", "n_step"]
    assert shares["lr"] > 0.7 and shares["n_step"] < 0.02
    assert report.tuned.estimated_on.tolist() == ["held-out seeds"]


def test_a_search_reports_its_rerun_and_never_ranks_a_pruned_trial(add, tmp_path):
    space = {"lr": {"log": True}, "tau": {"log": True}, "n_step": {"log": False}}
    (tmp_path / "search.json").write_text(json.dumps({"format": 1, "space": space}))
    for agent, env in itertools.product(("double", "c51"), ("A-v0", "B-v0")):
        add_search(add, f"{agent}/trial-{{}}/{env}", 12, prune=True, agent=agent, env=env)
        scores = HIGH if agent == "c51" else LOW
        add(scores, name=f"{agent}/best/{env}", agent=agent, env=env, lr=1e-3, tau=0.9, n_step=2)
    report = dqn.report.load(tmp_path)
    pruned = report.summary[report.summary.verdict == "pruned"]
    assert len(pruned) and pruned.iqm.isna().all() and (pruned.steps == 20).all()
    assert (pruned.lr > 0.02).all() and report.problems.empty
    best = report.tuned[report.tuned.env == "A-v0"]
    assert best[["setting", "tried", "iqm", "estimated_on", "verdict"]].values.tolist() == [
        ["c51 best", 12, 80, "fresh seeds", "highest"],
        ["double best", 12, 3, "fresh seeds", "worse"],
    ]
    assert "trial" not in latex.table(report, report.summary, "setting")
    panels = drawn(report)["sensitivity"].axes
    scales = {axes.get_xlabel(): axes.get_xscale() for axes in panels}
    assert scales == {"lr": "log", "tau": "log", "n_step": "linear"}
    (tmp_path / "search.json").write_text('{"format": 2, "space": {}}')
    with pytest.raises(UserError, match="upgrade deep-q-lab"):
        dqn.report.load(tmp_path)


def test_repeats_in_folders_called_trial_are_no_search(add, tmp_path):
    for seed in range(5):
        add([seed], seed=seed, name=f"trial-{seed}")
    assert dqn.report.load(tmp_path).summary[["setting", "seeds"]].values.tolist() == [
        ["default", 5]
    ]


def test_no_two_settings_in_a_figure_look_alike(add, tmp_path):
    for depth in range(30):
        add([depth], n_step=depth)
    *_, profiles = figures.draw_all(dqn.report.load(tmp_path, top=30))
    lines = profiles.figure.legends[0].get_lines()
    assert len({matplotlib.colors.to_hex(line.get_color()) for line in lines}) == 30
    assert len({(line.get_marker(), line.get_linestyle()) for line in lines}) == 30


@pytest.mark.parametrize("logged", [{"episode/count": (10, 12)}, {"episode/length": (2, 40)}])
def test_the_scores_of_a_whole_curve(add, tmp_path, logged):
    ((tag, values),) = logged.items()
    events = EventLog(add([7]) / "seed-0")
    for step, score, value in zip((20, 100), (2, 14), values, strict=True):
        events.scalars(step, {"episode/return": score, tag: value})
    report = dqn.report.load(tmp_path, threshold=10)
    columns = ["final_return", "online_return", "auc", "steps_to_threshold"]
    expected = [7, (10 * 2 + 2 * 14) / 12, (20 * 2 + 80 * 14) / 100, 100]
    assert report.summary[columns].values[0].tolist() == pytest.approx(expected)
    assert report.curves.episodes.tolist() == [10, 12]
    assert dqn.report.load(tmp_path, score="auc").summary.iqm[0] == pytest.approx(11.6)


def test_a_seed_that_misses_the_threshold_ranks_last(add, tmp_path):
    slow, erratic = add([1] * 5, agent="vanilla"), add([1] * 5, agent="erratic")
    for seed in range(5):
        log(slow, {10: 0, 100: 9}, seed), log(erratic, {10: 9 * (seed == 0), 100: 0}, seed)
    report = dqn.report.load(tmp_path, score="steps_to_threshold", threshold={"A-v0": 9})
    table = rows(report, "A-v0")
    assert table.failed.to_dict() == {"vanilla": 0, "erratic": 4} and table.index[0] == "vanilla"
    assert table.p_improvement["erratic"] == 0.2
    for threshold, cause in [(None, "as threshold=475"), ("x", "a number"), ({"B": 1}, "for A-v0")]:
        with pytest.raises(UserError, match=cause):
            dqn.report.load(tmp_path, score="steps_to_threshold", threshold=threshold)


def test_stopping_early_costs_no_area_and_diverging_shows_in_the_curve(add, tmp_path):
    folder = add([{"eval_return_mean": 9, "steps": 40}, 9, "x"], stop_at_return=9)
    log(folder, {20: 1, 40: 9}), log(folder, {20: 1, 60: 9, 100: 9}, 1), log(folder, {20: 7}, 2)
    report = dqn.report.load(tmp_path)
    assert report.seeds.auc[0] == pytest.approx((20 * 1 + 80 * 9) / 100)
    x, y = curves.curve(report.found, reading.TRAINING_RETURN, "steps", 0.95)
    assert x.tolist() == [20, 60, 100] and y.value == pytest.approx([3, 19 / 3, 19 / 3])


def test_sarsa_wins_online_on_the_cliff_and_q_learning_wins_greedily(tmp_path):
    options = {"gamma": 1, "epsilon": 0.1, "step_size": 0.5, "episodes": 500, "num_seeds": 10}
    options |= {"eval_episodes": 1, "plot": False, "quiet": True}
    for method in ("sarsa", "q_learning"):
        tabular.fit("CliffWalking-v1", method, folder=tmp_path / method, **options)
    greedy, online = (
        rows(dqn.report.load(tmp_path, score=score), "CliffWalking-v1")
        for score in ("eval_return_mean", "online_return")
    )
    assert (greedy.verdict["sarsa"], online.verdict["sarsa"]) == ("worse", "better")
    assert greedy.iqm["q_learning"] == -13 and greedy.online_return.equals(online.iqm[::-1])


def test_the_tables_that_are_written(add, tmp_path):
    for agent, scores in {"[my_50%]": [-1, -1], "b": [-2, -2]}.items():
        log(add(scores, agent=agent, steps=50 + len(agent), width=[len(agent)]), {10: 1, 20: 2})
    dqn.report.load(tmp_path).write()
    summary, long = (pd.read_csv(tmp_path / name) for name in ("summary.csv", "curves.csv"))
    assert summary[["agent", "config.steps", "width"]].values.tolist() == [
        ["[my_50%]", 58, "[8]"],
        ["b", 51, "[1]"],
    ]
    own = long[long.setting == "b"]
    assert own[["seed", "steps", "value"]].values.tolist() == [[0, 10, 1], [0, 20, 2]]
    best, other = (tmp_path / "summary.tex").read_text().splitlines()[5:7]
    assert best.startswith(r"{[}my\_50\%] & \textbf{\boldmath $-$1} ") and "textbf" not in other


def test_latex_takes_text_as_text():
    assert latex.escaped("\\input{x}$&#^~<\nSARSA(λ)") == (
        r"\textbackslash{}input\{x\}\$\&\#\textasciicircum{}\textasciitilde{}\textless{} "
        r"SARSA($\lambda$)"
    )
