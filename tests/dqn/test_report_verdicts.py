"""Failed seeds rank last, different tasks stay apart, and users' files are read as saved."""

import pytest
from report_runs import HIGH, LOW, log, rows, writer

import dqn.report
import tabular
from dqn import UserError
from dqn.common.events import EventLog


@pytest.fixture
def add(tmp_path):
    return writer(tmp_path)


@pytest.mark.parametrize("score", ["regret", "eval_return_mean", "value_error", "wall_seconds"])
def test_policies_that_never_end_rank_last(add, tmp_path, score):
    ends = {"policy_value": -17, "regret": 4, "eval_return_mean": -17}
    ends |= {"value_error": 9, "wall_seconds": 9}
    loops = {"policy_value": None, "regret": None, "eval_return_mean": -1000}
    loops |= {"value_error": 1, "wall_seconds": 1}
    add([loops] * 14 + [ends] * 6, agent="often"), add([loops] * 2 + [ends] * 18, agent="seldom")
    table = rows(dqn.report.load(tmp_path, score=score, baseline="seldom"), "A-v0")
    assert table.verdict.to_dict() == {"seldom": "baseline", "often": "worse"}
    assert table.index.tolist() == ["seldom", "often"] and table.failed.tolist() == [2, 14]
    assert table.p_improvement["often"] == pytest.approx((6 * 2 + (6 * 18 + 14 * 2) / 2) / 400)


def test_real_policies_that_never_end_are_counted(tmp_path):
    options = {"gamma": 1, "episodes": 30, "num_seeds": 20, "eval_episodes": 1, "plot": False}
    run = tabular.fit("CliffWalking-v1", "expected_sarsa", folder=tmp_path, quiet=True, **options)
    looping = sum(result["regret"] is None for result in run.results)
    row = dqn.report.load(tmp_path, score="regret").summary.iloc[0]
    assert looping and (row.seeds, row.failed, row.left_out) == (20, looping, 0)


def test_a_grid_that_is_edited_in_place_is_another_task(tmp_path):
    maze = tmp_path / "maze.txt"
    for number, rows_of_maze in enumerate(["S.G", "S.G", "S...G"]):
        maze.write_text(rows_of_maze)
        options = {"seed": number, "eval_episodes": 0, "plot": False, "quiet": True}
        tabular.fit(maze, "value_iteration", folder=tmp_path / str(number), **options)
        envs = dqn.report.load(tmp_path, score="start_value").envs
        assert [env == str(maze) for env in envs] == ([True] if number < 2 else [False, False])


def test_diverged_seeds_do_not_borrow_a_perfect_score(add, tmp_path):
    add([500] * 5, agent="vanilla"), add(["x"] * 5, agent="wild")
    table = rows(dqn.report.load(tmp_path), "A-v0")
    assert table.verdict.tolist() == ["baseline", "worse"] and table.iqm.tolist() == [500, 0]


def test_a_failure_loses_even_to_the_worst_seed_that_finished(add, tmp_path):
    log(add(["x"] * 5, agent="a"), {10: 22})
    add([9] * 5, agent="vanilla"), add([500] * 5, agent="z")
    table = rows(dqn.report.load(tmp_path), "A-v0")
    assert table.index.tolist() == ["z", "vanilla", "a"] and table.verdict["a"] == "worse"


def test_crashes_and_scores_that_are_not_finite_count_as_failures(add, tmp_path):
    add([5, 6, 7, 8, 9], agent="vanilla"), add([20], agent="lucky")
    (add([None] * 3, agent="lucky", seed=1) / "error.txt").write_text("the reward is nan")
    add([float("inf"), float("nan")], agent="lucky", seed=4)
    table = rows(dqn.report.load(tmp_path), "A-v0")
    assert table.index.tolist() == ["vanilla", "lucky"] and table.failed["lucky"] == 5


def test_a_failure_does_not_shrink_a_deficit_on_the_normalised_scale(add, tmp_path):
    add([100] * 4, agent="sound"), add([1, 1, 1, 3], agent="sound", env="B-v0")
    log(add(["x", 99, 99, 99], agent="shaky"), {10: -1000})
    add([2] * 4, agent="shaky", env="B-v0")
    table = rows(dqn.report.load(tmp_path), "all")
    assert table["mean"].to_dict() == {"sound": (1 + 1 / 4) / 2, "shaky": (0 + 1 / 2) / 2}


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("env.wrappers", ["my:Bonus"], "env.wrappers=[my:Bonus]"),
        ("env.wrappers", [{"_target_": "Clip", "high": 1}], "env.wrappers=[Clip(high=1)]"),
        ("env.kwargs.max_episode_steps", 0, "max_episode_steps=0"),
        ("time_limit_steps", 5, "time_limit_steps=5"),
        ("horizon", 5, "horizon=5"),
        ("eval.max_episode_steps", 5, "eval.max_episode_steps=5"),
        ("eval_max_steps", 5, "eval_max_steps=5"),
    ],
)
def test_a_changed_task_is_another_environment(add, tmp_path, key, value, named):
    add(LOW), add(HIGH, **{key: value})
    report = dqn.report.load(tmp_path)
    assert report.envs == ["A-v0", f"A-v0 {named}"] and report.settings == ["default"]
    assert report.problems.empty and "by=[KEY]" in str(report)
    asked = dqn.report.load(tmp_path, by=[key])
    assert asked.envs == ["A-v0"] and asked.summary.verdict.tolist() == ["better", "baseline"]


def test_the_discount_is_part_of_the_task_only_where_it_defines_the_score(add, tmp_path):
    for gamma in (0.9, 0.99):
        add([{"eval_return_mean": 1, "regret": 1}], gamma=gamma)
    assert dqn.report.load(tmp_path).envs == ["A-v0"]
    assert dqn.report.load(tmp_path, score="regret").envs == ["A-v0 gamma=0.9", "A-v0 gamma=0.99"]


def test_a_key_that_older_runs_lack_splits_nothing(add, tmp_path):
    new = {"eval.epsilon": 0.0, "callbacks": [], "stop_at_return": None, "batch_size": 128}
    add([1, 2], long_gone=0), add([3], seed=2, **new), add([4], **new | {"eval.epsilon": 0.1})
    seeds = dqn.report.load(tmp_path).summary.set_index("setting").seeds
    assert sorted(seeds) == [1, 3] and seeds["default eval.epsilon=0.1"] == 1


def test_a_presets_wrappers_are_the_same_task_under_either_key(add, tmp_path):
    add(**{"env.wrappers": ["dqn.envs.games.Atari", "Own"]})
    add(seed=1, **{"env.preprocessing": ["dqn.envs.games.Atari"], "env.wrappers": ["Own"]})
    assert dqn.report.load(tmp_path).summary[["env", "seeds"]].values.tolist() == [["A-v0", 2]]


def test_a_policy_that_never_ended_for_a_while_gains_no_area_by_it(add, tmp_path):
    for agent, early in {"steady": {"exact/regret": 6}, "looping": {}}.items():
        events = EventLog(add([{"regret": 0, "policy_value": 1}], agent=agent) / "seed-0")
        events.scalars(50, {"time/seconds": 1, **early})
        events.scalars(100, {"time/seconds": 2, "exact/regret": 0})
    report = dqn.report.load(tmp_path, score="auc", curve="exact/regret")
    assert report.summary.iqm.tolist() == [3, 3] and report.sign == -1


def test_a_seed_that_stopped_early_is_finished_until_it_goes_on(add, tmp_path):
    folder = add([{"eval_return_mean": 9, "steps": 40}] * 2, stop_at_return=9)
    log(folder, {20: 1, 40: 9}), log(folder, {20: 1, 40: 9, 60: 9}, seed=1)
    assert dqn.report.load(tmp_path).seeds.status.tolist() == ["finished", "unfinished"]


def test_a_seed_that_changed_with_the_code_is_another_setting(add, tmp_path):
    add(LOW, commit="a" * 40), add(HIGH, commit="b" * 40 + "-dirty")
    add(LOW, agent="same", commit="a" * 40), add(LOW, agent="same", commit="c" * 40)
    assert rows(dqn.report.load(tmp_path), "A-v0").iqm.to_dict() == {
        "default commit=bbbbbbbb-dirty": 80,
        "default commit=aaaaaaaa": 3,
        "same": 3,
    }
    assert dqn.report.load(tmp_path, ignore=["commit"]).settings == ["default", "same"]


@pytest.mark.parametrize(
    "content",
    [
        "env;low;high\nA-v0;0,5;10,5\n",
        "env\tlow\thigh\r\nA-v0\t0.5\t10.5\r\n",
        "\ufeffEnv,Low,High\nA-v0,0.5,10.5",
        "Human scores\n\nenv,low,high\n,,\nA-v0,0.5,10.5\n\n",
    ],
)
def test_a_reference_is_read_as_spreadsheets_save_it(add, tmp_path, content):
    add([3])
    (tmp_path / "human.csv").write_bytes(content.encode())
    report = dqn.report.load(tmp_path, reference=tmp_path / "human.csv")
    assert report.seeds.normalized.tolist() == [0.25]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("A-v0,0,1,000", "row 2: 4 cells"), ("A-v0,0,1\nA-v0,0,2", "A-v0 is also in row 2")],
)
def test_a_doubtful_reference_is_refused(add, tmp_path, content, cause):
    add()
    (tmp_path / "human.csv").write_text(f"env,low,high\n{content}\n")
    with pytest.raises(UserError, match=cause):
        dqn.report.load(tmp_path, reference=tmp_path / "human.csv")


def test_a_tilde_is_home_in_every_path(add, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    add([3], name="study/run")
    (tmp_path / "human.csv").write_text("env,low,high\nA-v0,0,6\n")
    (tmp_path / "names.yaml").write_text("default: Ours\n")
    report = dqn.report.load("~/study", out="~/out", reference="~/human.csv", names="~/names.yaml")
    assert report.write()[0] == tmp_path / "out/report.html"
    assert report.names == {"default": "Ours"} and report.seeds.normalized.tolist() == [0.5]
