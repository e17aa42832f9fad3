import csv
import itertools
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import ENVIRON, scalars
from report_runs import HIGH, LOW, log, rows, writer

import dqn.report
import tabular
from dqn import UserError
from dqn.common.events import read_scalars
from dqn.report import curves, figures


@pytest.fixture
def add(tmp_path):
    return writer(tmp_path)


def test_a_change_is_compared_with_the_baseline(add, tmp_path):
    add(HIGH, agent="double", target_rule="double")
    add(LOW, agent="vanilla", target_rule="max")
    table = rows(dqn.report.load(tmp_path), "A-v0")
    assert table.iqm.to_dict() == {"double": 80, "vanilla": 3}
    assert table.verdict.tolist() == ["better", "baseline"] and table.p_improvement["double"] == 1
    assert rows(dqn.report.load(tmp_path, baseline="double"), "A-v0").verdict["vanilla"] == "worse"
    flipped = rows(dqn.report.load(tmp_path, lower_is_better=True), "A-v0")
    assert flipped.verdict.tolist() == ["baseline", "worse"]


def test_an_environment_without_the_baseline_has_its_own(add, tmp_path):
    add(LOW, agent="vanilla"), add(HIGH, agent="double")
    add(LOW, env="B-v0", agent="c51"), add(HIGH, env="B-v0", agent="iqn")
    summary = dqn.report.load(tmp_path).summary
    assert summary.baseline.tolist() == ["vanilla", "vanilla", "c51", "c51"]
    assert summary.verdict.tolist() == ["better", "baseline"] * 2


def test_few_seeds_give_no_verdict(add, tmp_path):
    add(HIGH[:4], n_step=3)
    add(LOW, n_step=1)
    report = dqn.report.load(tmp_path)
    assert report.summary.verdict.tolist() == ["too few seeds", "baseline"]
    assert "too few seeds to tell in 1 of 2 rows" in str(report)


def test_seeds_and_plumbing_do_not_split_a_group(add, tmp_path):
    add([1, 2], device="cpu", threads=1, checkpoint_every=5)
    add([3], seed=2, device="cuda", num_workers=2, log_every_steps=7, resume="there")
    assert dqn.report.load(tmp_path).summary[["setting", "seeds"]].values.tolist() == [
        ["default", 3]
    ]


def test_presets_and_agents_do_not_clutter_labels(add, tmp_path):
    for env, preset in {"A-v0": 5, "B-v0": 3}.items():
        add(env=env, n_step=preset, batch_size=preset, head="scalar")
        add(env=env, n_step=1, batch_size=preset, head="scalar")
        add(env=env, agent="c51", n_step=1, batch_size=preset, head="categorical")
    report = dqn.report.load(tmp_path)
    assert sorted(rows(report, "all").index) == ["c51", "default", "default n_step=1"]


def test_an_ablation_names_the_part_left_out(add, tmp_path):
    whole = {"a": 1, "b": 1, "c": 1, "d": 1, "d_too": 1}
    for change in ({}, {"a": 0}, {"b": 0}, {"c": 0}, {"d": 0, "d_too": 0}):
        add(agent="rainbow", **whole | change)
    report = dqn.report.load(tmp_path)
    assert report.settings == ["rainbow", *(f"rainbow {key}=0" for key in "abcd")]
    assert report.baseline == "rainbow"


def test_a_grid_names_every_key_and_sorts_by_number(add, tmp_path):
    for rate, replay in itertools.product([1e-3, 5e-5], [False, True]):
        add(lr=rate, **{"replay.enabled": replay})
    assert dqn.report.load(tmp_path).settings == [
        f"default lr={rate}{off}" for rate in (5e-5, 1e-3) for off in ("", " replay.enabled=false")
    ]
    assert len(dqn.report.load(tmp_path, ignore=["replay"]).settings) == 2


def test_other_arguments_make_another_environment(add, tmp_path):
    add()
    add(**{"env.kwargs.slippery": False})
    assert dqn.report.load(tmp_path).envs == ["A-v0", "A-v0 slippery=false"]


def test_normalisation_is_by_range_or_by_reference(add, tmp_path):
    add([0, 10]), add([5, 5], n=2), add([-300, -100], env="B-v0"), add([100, 100], env="B-v0", n=2)
    add([7], n=3)
    report = dqn.report.load(tmp_path)
    assert rows(report, "all")["mean"].to_dict() == {"default n=2": 0.75, "default": 0.375}
    assert "worst seed" in str(report) and "covers 2 settings on A-v0" in str(report)
    reference = tmp_path / "reference.csv"
    reference.write_text("env,low,high\nA-v0,0,5\nB-v0,-100,0\n")
    table = rows(dqn.report.load(tmp_path, reference=reference), "all")
    assert table["mean"].to_dict() == {"default n=2": 1.5, "default": 0}
    for content, cause in {"A-v0,0,5": "no row for B-v0", "A-v0,0,x": "not a number"}.items():
        reference.write_text(f"env,low,high\n{content}")
        with pytest.raises(UserError, match=cause):
            dqn.report.load(tmp_path, reference=reference)


def test_no_run_is_dropped_in_silence(add, tmp_path):
    log(add([10, 20, "x", "x", None]), {10: 4}, seed=3)
    (add([None], n=2) / "error.txt").write_text("out of memory\nTraceback")
    (add(n=3) / "seed-0/result.json").write_text("{")
    (add(n=4) / "config.yaml").write_text("[")
    (add(n=5) / "seed-0/result.json").write_text('{"format": 99}')
    add(steps=200)  # being extended
    for name, file in {"typo": "error.txt", "foreign": "config.yaml"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / file).write_text("unknown: key")
    report = dqn.report.load(tmp_path)
    assert report.problems.status.tolist() == [
        *("diverged", "diverged", "unfinished", "failed"),
        *("unreadable", "unreadable", "unreadable", "unfinished", "failed"),
    ]
    assert report.seeds.score[:4].tolist() == [10, 20, 4, 4]
    assert report.summary[["seeds", "diverged", "left_out"]].values[0].tolist() == [4, 2, 1]
    page = report.write()[0].read_text()
    for cause in ("the loss is nan", "out of memory", "unknown: key", "upgrade deep-q-lab"):
        assert cause in page and cause in str(report)


def test_a_folder_with_nothing_finished_still_gets_a_report(add, tmp_path):
    add([None, "x"])
    page, *_ = dqn.report.load(tmp_path).write()
    assert "nothing to compare" in page.read_text() and "unfinished" in page.read_text()


def test_a_seed_that_ran_twice_counts_once_unless_told_apart(add, tmp_path):
    os.utime(add([1], name="before/seed-0") / "seed-0/result.json", (0, 0))
    add([2], name="after/seed-0")
    (tmp_path / "z-link").symlink_to(tmp_path)
    report = dqn.report.load(tmp_path)
    assert report.summary.iqm.tolist() == [2] and report.problems.status.tolist() == ["repeated"]
    apart = rows(dqn.report.load(tmp_path, by=["folder"], baseline="folder=before"), "A-v0")
    assert apart.iqm.to_dict() == {"default folder=after": 2, "default folder=before": 1}


def test_curves_put_seeds_on_one_grid(add, tmp_path):
    folder = add([1, 1])
    log(folder, {20: 0, 60: 4, 100: 8})
    log(folder, {20: 2, 100: 18}, seed=1)
    seeds = dqn.report.load(tmp_path).groups["A-v0", "default"]
    for axis, grid in {"steps": [20, 60, 100], "seconds": [2, 6, 10]}.items():
        x, y = curves.curve(seeds, "episode/return", axis, 0.95)
        assert np.array([x, *y]).tolist() == [grid, [1, 7, 13], [0, 4, 8], [2, 10, 18]]


def test_events_cut_short_keep_their_earlier_points(tmp_path):
    events = log(tmp_path, {1: 5, 2: 6, 3: 7})
    os.truncate(events.path, events.path.stat().st_size - 10)
    assert read_scalars(events.folder, ["episode/return"]) == {"episode/return": {1: 5, 2: 6}}


def test_users_text_stays_text(add, tmp_path):
    for agent in ("=1+1", "<script>alert(1)</script>", r"_$\nonsense{$"):
        log(add([-1, -2], agent=agent, env=r"@<b>$\no{$"), {10: 1, 20: 2})
    page, table, *_ = dqn.report.load(tmp_path).write()
    assert not re.search("<script|<b>", page.read_text()) and "&lt;script&gt;" in page.read_text()
    cells = list(csv.DictReader(table.read_text().splitlines()))
    assert "'=1+1" in [row["setting"] for row in cells]
    assert [cells[0][key] for key in ("env", "iqm", "format")] == [r"'@<b>$\no{$", "-1.5", "1"]


def test_figures_show_the_baseline_and_the_best_under_the_users_names(add, tmp_path):
    for n, score in enumerate([1, 2, 4, 3]):
        add([score], n=n)
    (tmp_path / "names.yaml").write_text("default n=2: Ours")
    report = dqn.report.load(tmp_path, top=2, baseline="n=0", names=tmp_path / "names.yaml")
    *_, profiles = figures.draw_all(report)
    assert [text.get_text() for text in profiles.figure.legends[0].texts] == ["default n=0", "Ours"]
    with pytest.raises(UserError, match="no setting is labelled 'default n=2'"):
        dqn.report.load(tmp_path, ignore=["n"], names=tmp_path / "names.yaml")


def test_bad_input_names_its_cause(add, tmp_path):
    with pytest.raises(UserError, match="there are no runs under"):
        dqn.report.load(tmp_path)
    add()
    for options, cause in [
        ({"baseline": "defualt"}, "Did you mean default"),
        ({"score": "eval_return"}, "Did you mean eval_return_mean"),
        ({"curve": "loss"}, "no run has logged 'loss'"),
        ({"by": ["comit"]}, "Did you mean commit"),
        ({"confidence": 95}, "confidence must be"),
    ]:
        with pytest.raises(UserError, match=cause):
            dqn.report.load(tmp_path, **options)


def test_real_runs_of_both_kinds_through_the_command(brief, tmp_path):
    deep = [brief("FrozenLake-v1", num_seeds=2, n_step=n) for n in (1, 2)]
    table = tabular.fit("FrozenLake-v1", "value_iteration", folder=tmp_path / "exact", quiet=True)
    report = dqn.report.load(tmp_path)
    means = rows(report, "FrozenLake-v1")["mean"]
    assert means["value_iteration"] == table.results[0]["eval_return_mean"]
    assert means["default n_step=2"] == np.mean(list(deep[1].scores.values()))
    points = report.curves.query("setting == 'default n_step=1' and seed == 1")
    assert (
        list(zip(points.steps, points.value, strict=True))
        == scalars(deep[0].folder, 1)["episode/return"]
    )

    work = tmp_path / "work"
    work.mkdir()
    line = [sys.executable, "-X", "importtime", "-m", "dqn.report"]
    line += ["runs=..", "out=paper", "baseline=default n_step=2"]
    done = subprocess.run(line, cwd=work, env=ENVIRON, capture_output=True, text=True, check=True)
    assert re.search("default n_step=2 .* baseline", done.stdout) and "HYDRA" not in done.stdout
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)
    drawn = ["curves_steps", "curves_episodes", "curves_time", "improvement", "iqm", "profiles"]
    assert {path.name for path in work.rglob("*")} == {
        *("paper", "report.html", "summary.csv", "curves.csv", "summary.tex", "report_figures"),
        *(f"{name}.{kind}" for name in drawn for kind in ("pdf", "png")),
    }
    links = re.findall(r'(?:src|href)="(.{5})', (work / "paper/report.html").read_text())
    assert links == ["data:"] * 6
