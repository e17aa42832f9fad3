"""The command, `tabular.fit`, and what they leave in a run's folder."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tabular
from dqn.common.errors import UserError

ENVIRON = {**os.environ, "PYTHONPATH": str(Path(tabular.__file__).parents[1])}
TRAIN = [sys.executable, "-m", "tabular.train"]
BRIEF = {"steps": 2000, "plot": False, "eval_episodes": 2, "log_points": 2}


def command(*arguments):
    return subprocess.run([*TRAIN, *arguments], env=ENVIRON, capture_output=True, text=True)


def python(code):
    done = subprocess.run([sys.executable, "-c", code], env=ENVIRON, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_command_fills_a_run_folder():
    done = command(
        "env=FrozenLake-v1", "method=q_learning", "steps=2000000", "num_seeds=2", "seed=5"
    )
    assert done.returncode == 0, done.stderr
    assert "↑" in done.stdout and "the optimum is 0.54203" in done.stdout
    (run,) = Path("runs/FrozenLake-v1").iterdir()
    config = yaml.safe_load((run / "config.yaml").read_text())
    assert (config["gamma"], config["epsilon"]["schedule"]) == (0.99, "glie")
    assert (run / "seed-5" / "policy.png").read_bytes().startswith(b"\x89PNG")

    result = json.loads((run / "seed-6" / "result.json").read_text())
    facts = {"format": 1, "env": "FrozenLake-v1", "method": "q_learning", "steps": 2_000_000}
    assert result.items() >= facts.items()
    assert result["regret"] < 0.011 and result["eval_return_mean"] > 0.55
    with np.load(run / "seed-6" / "tables.npz", allow_pickle=False) as tables:
        assert (tables["format"], tables["V"].shape, tables["Q"].shape) == (1, (16,), (16, 4))

    events = EventAccumulator(str(run / "seed-6")).Reload()
    errors, returns = events.Scalars("exact/value_error"), events.Scalars("episode/return")
    assert len(errors) == 50 and errors[-1].value < errors[0].value / 3
    assert returns[-1].step == 2_000_000 and 0.6 < returns[-1].value < 0.8
    assert events.Scalars("exact/regret")[-1].value == pytest.approx(result["regret"], abs=1e-6)


def test_the_command_on_a_dataset_with_labels():
    rows = ["0,A,go,0,B,0", "0,B,go,0,,1", "7,B,go,0,,1", *(f"{i},B,go,1,,1" for i in range(1, 7))]
    Path("data.csv").write_text(
        "\n".join(["episode,state,action,reward,next_state,terminated", *rows])
    )
    done = command("dataset=data.csv", "method=td", "gamma=1", "hydra.run.dir=out")
    assert done.returncode == 0, done.stderr
    tables = tabular.load("out")
    assert (tables.states.tolist(), tables.V.tolist()) == (["A", "B"], [0.75, 0.75])


def test_a_sweep_run_again_does_only_what_is_left():
    sweep = ["-m", "env=Blackjack-v1,CliffWalking-v1", "method=value_iteration,policy_iteration"]
    sweep += ["gamma=1", "plot=false", "hydra.sweep.dir=out"]
    done = command(*sweep)
    assert done.returncode == 0, done.stderr
    results = sorted(Path().rglob("result.json"))
    results[0].unlink()
    again = command(*sweep)
    assert again.stdout.count("already finished") == 3, again.stderr
    values = [json.loads(path.read_text())["start_value"] for path in results]
    assert values == pytest.approx([-0.043113] * 2 + [-13] * 2, abs=1e-6)
    assert tabular.load(results[0].parent).Q.shape == (32, 11, 2, 2)
    reused = command(
        "env=CliffWalking-v1",
        "method=policy_evaluation",
        f"policy={results[2].parent}",
        "gamma=1",
        "plot=false",
    )
    assert "from the start: -13.0" in reused.stdout, reused.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a problem"),
        (["env=FrozenLak-v1"], "Did you mean FrozenLake-v1?"),
        (["env=Taxi-v4", "epsilon.strat=1"], "epsilon.strat"),
        (["env=CartPole-v1"], "bins="),
        (["dataset=missing.csv"], "cannot read missing.csv"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(arguments, cause):
    done = command(*arguments)
    assert done.returncode == 1
    assert cause in done.stderr and done.stderr.count("\n") == 1
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "qlearning"}, "Did you mean q_learning"),
        ({"gama": 1}, "Did you mean gamma"),
        ({"gamma": 1.5}, "gamma must be"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 1e3}, "steps must be an int"),
        ({"epsilon": 2}, "epsilon must be"),
        ({"step_size": 0}, "step_size must be"),
        ({"epsilon.decay_steps": 5, "epsilon.decay_visits": 5}, "only one of"),
        ({"method": "mc", "n_step": 3}, "mc does not use n_step"),
        ({"method": "td", "expected": True}, "needs estimate=Q"),
        (
            {"method": "mc", "behaviour": "uniform", "step_size": 0.1},
            "importance_sampling=ordinary",
        ),
        ({"method": "sarsa", "dataset": "data.csv"}, "from a dataset, method is one of"),
        ({"record": True}, "set steps or episodes"),
        ({"initial_values": np.zeros((4, 16))}, r"the shape \(16, 4\)"),
        ({"initial_values": "missing.npz"}, "cannot read missing.npz"),
        ({"method": "dyna_q", "prior_model": np.ones((2, 1, 2)) / 2}, "prior_model has"),
        ({"method": "value_iteration", "horizon": 10**9}, "horizon must be"),
        ({"time_limit_steps": 500}, "max_episode_steps=500"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, cause):
    with pytest.raises(UserError, match=cause):
        tabular.fit("FrozenLake-v1", **settings)
    assert not list(Path().iterdir())


def test_runs_never_share_or_overwrite_a_folder():
    first, second = (tabular.fit("FrozenLake-v1", **BRIEF) for _ in range(2))
    assert first.folder != second.folder
    before = (first.folder / "seed-0" / "tables.npz").read_bytes()
    with pytest.raises(UserError, match="already holds a run"):
        tabular.fit("Taxi-v4", folder=first.folder, **BRIEF)
    assert (first.folder / "seed-0" / "tables.npz").read_bytes() == before


@pytest.mark.parametrize("source", ["model", "env"])
def test_a_seed_does_not_depend_on_its_companions(source):
    together = tabular.fit("Taxi-v4", num_seeds=3, workers=2, source=source, **BRIEF)
    alone = tabular.fit("Taxi-v4", seed=2, source=source, **BRIEF)
    assert np.array_equal(together.tables(2).Q, alone.tables().Q)
    assert not np.array_equal(together.tables(1).Q, alone.tables().Q)
    assert together.results[2]["eval_return_mean"] == alone.results[0]["eval_return_mean"]


def test_an_environment_that_draws_from_numpys_global_generator_is_seeded_too():
    env = tabular.StepEnv(lambda *_: (0, np.random.random(), True), 1, 1)
    together, alone = tabular.fit(env, num_seeds=2, workers=2, **BRIEF), tabular.fit(env, **BRIEF)
    assert alone.tables().V == together.tables(0).V != together.tables(1).V


def test_a_script_with_no_main_guard_runs_its_seeds_in_processes_without_forking():
    Path("script.py").write_text(
        "import os, tabular\n"
        "os.fork = None\n"
        "env = tabular.StepEnv(lambda *_: (0, os.getpid(), True), 1, 1)\n"
        "run = tabular.fit(env, steps=9, num_seeds=2, workers=2, quiet=True)\n"
        "print(len({os.getpid(), *(run.tables(seed).V[0] for seed in (0, 1))}))\n"
    )
    done = subprocess.run([sys.executable, "script.py"], env=ENVIRON, capture_output=True)
    assert done.stdout.split() == [b"3"], done.stderr


def test_an_environment_that_cannot_travel_runs_its_seeds_in_turn():
    lock = threading.Lock()
    run = tabular.fit(
        lambda: tabular.StepEnv(lambda *_: (0, 2 + lock.locked(), True), 1, 1),
        num_seeds=2,
        workers=2,
        **BRIEF,
    )
    assert [result["eval_return_mean"] for result in run.results] == [2, 2]


def test_an_error_in_a_seeds_process_reaches_the_caller():
    parent = os.getpid()
    env = tabular.StepEnv(lambda *_: (0, 1 / (os.getpid() == parent), True), 1, 1)
    with pytest.raises(ZeroDivisionError):
        tabular.fit(env, num_seeds=2, workers=2, **BRIEF)


def test_a_tilde_is_the_home_folder_in_every_path(monkeypatch):
    home = Path("home").absolute()
    home.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
        monkeypatch.setitem(ENVIRON, name, str(home))
    (home / "maze.txt").write_text("S.G")
    (home / "data.csv").write_text("episode,state,reward,next_state,terminated\n0,0,7,1,1\n")
    np.save(home / "right.npy", [1, 1, 1])
    np.savez(home / "mdp.npz", P=np.ones((3, 4, 3)) / 3, R=np.ones((3, 4)))
    tabular.fit("~/maze.txt", "policy_evaluation", policy="~/right.npy", gamma=1, folder="~/run")
    assert tabular.load("~/run").V.tolist() == [-2, -1, 0]
    assert tabular.solve("~/mdp.npz", gamma=0.5).V.tolist() == pytest.approx([2] * 3)
    assert tabular.solve(dataset="~/data.csv", method="td").V[0] == 7
    paths = ["env=~/maze.txt", "initial_values=~/run", "prior_model=~/mdp.npz"]
    done = command(*paths, "method=dyna_q", "steps=9", "plot=false")
    assert done.returncode == 0, done.stderr
    done = command("dataset=~/data.csv", "method=td")
    assert done.returncode == 0, done.stderr
    assert not Path("~").exists()


def test_one_runs_tables_are_the_next_runs_policy_or_start():
    best = tabular.fit("FrozenLake-v1", "value_iteration", plot=False)
    again = tabular.solve("FrozenLake-v1", "policy_evaluation", policy=best.folder)
    np.testing.assert_allclose(again.V, best.tables().V)
    started = tabular.Learner("FrozenLake-v1", initial_values=best.folder / "seed-0" / "tables.npz")
    assert np.array_equal(started.Q, best.tables().Q)


def test_tables_of_a_newer_format_are_refused():
    np.savez("tables.npz", format=2, V=[0], policy=[[1]])
    with pytest.raises(UserError, match="format 2"):
        tabular.load("tables.npz")


def test_a_finite_horizon_is_played_with_its_own_policy_at_each_step():
    outcomes = [(0, 0, 1, 0, 1, False), (0, 1, 1, 0, 3, True)]  # collect, and cash in last
    mdp = tabular.MDP.from_outcomes(1, 2, outcomes, start=0)
    run = tabular.fit(mdp, "value_iteration", horizon=4, gamma=1)
    assert run.results[0]["eval_return_mean"] == run.results[0]["start_value"] == 6
    assert run.tables().Q_by_step.shape == (4, 1, 2)


def test_evaluation_of_an_idle_policy_ends_at_the_cap_and_says_so(capsys):
    always_up = np.zeros(48)
    settings = {"policy": always_up, "eval_episodes": 2, "eval_max_steps": 30, "plot": False}
    result = tabular.fit("CliffWalking-v1", "policy_evaluation", **settings).results[0]
    assert (result["eval_return_mean"], result["eval_episodes_capped"]) == (-30, 2)
    assert "cut at the cap of 30 steps" in capsys.readouterr().out


def test_ctrl_c_keeps_what_was_learned():
    line = [*TRAIN, "env=Taxi-v4", f"steps={10**13}", "log_points=100000", "hydra.run.dir=out"]
    with subprocess.Popen(line, env=ENVIRON, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(Path().glob("out/seed-0/events.*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
    assert tabular.load("out").visits.sum() > 0
    assert not Path("out/seed-0/result.json").exists()


def test_a_failing_environment_keeps_what_was_learned_and_recorded():
    def step(state, action, rng):
        calls.append(action)
        return 0, 1 / (len(calls) < 50), True

    calls = []
    with pytest.raises(ZeroDivisionError):
        tabular.fit(
            tabular.StepEnv(step, 1, 1), steps=100, record=True, eval_episodes=0, folder="out"
        )
    assert tabular.load("out").V.tolist() == [1]
    assert len(tabular.read_csv("out/seed-0/episodes.csv").transitions) > 40


def test_torch_is_never_imported_and_help_waits_for_no_large_library():
    loaded = "; import sys; print(*sys.modules)"
    for_help = python("import tabular.train" + loaded).split()
    assert not {"numba", "scipy", "gymnasium", "matplotlib"} & set(for_help)
    assert "torch" not in python("import tabular; tabular.fit('Taxi-v4', steps=9)" + loaded).split()


def test_compiled_code_is_kept_between_processes():
    code = (
        "import tabular; print(len(tabular.Learner('Taxi-v4').run(1)._interact.stats.cache_hits))"
    )
    tabular.Learner("Taxi-v4").run(1)
    assert python(code).strip() == "1"
