"""`python -m dqn.train`, as users type it."""

import importlib.metadata
import json
import subprocess
import sys

import hydra
import pytest
import torch
import yaml
from helpers import BRIEF_ARGS, ENVIRON, command, events, scalars
from hydra.core.override_parser.overrides_parser import OverridesParser
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.hparams import metadata

import dqn
from dqn import UserError
from dqn.common import paths


@pytest.fixture(scope="module")
def main_job(tmp_path_factory):
    cwd = tmp_path_factory.mktemp("main")
    done = command("env=CartPole-v1", cwd=cwd)
    assert (done.returncode, done.stderr) == (0, "")
    [folder] = (cwd / "runs/CartPole-v1").iterdir()
    return folder, done.stdout


def test_the_main_job_solves_cartpole(main_job):
    folder, output = main_job
    result = json.loads((folder / "seed-0/result.json").read_text())
    assert result["eval_return_mean"] >= 475
    assert result["eval_episodes"] == 100 and result["steps"] <= 50_000
    for said in ("preset: env/CartPole-v1.yaml", "device: cpu", folder.name, "left", "--logdir"):
        assert said in output
    assert "\r" not in output
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert config["env"]["id"] == "CartPole-v1"
    assert config["about"]["versions"]["torch"] == importlib.metadata.version("torch")


def test_tensorboard_gets_the_curves_the_config_and_the_dashboard(main_job):
    folder, _ = main_job
    logged = scalars(folder)
    values = {value.tag: value for event in events(folder) for value in event.summary.value}
    layout = layout_pb2.Layout.FromString(values["custom_scalars__config__"].tensor.string_val[0])
    charted = {
        tag for part in layout.category for chart in part.chart for tag in chart.multiline.tag
    }
    assert len(charted) == 14
    assert all(len(logged[tag.strip("^$")]) > 2 for tag in charted)
    assert b"gamma: 0.99" in values["config"].tensor.string_val[0]
    content = values[metadata.SESSION_START_INFO_TAG].metadata.plugin_data.content
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["env.id"].string_value == "CartPole-v1"
    result = json.loads((folder / "seed-0/result.json").read_text())
    assert logged["final/return"] == [(result["steps"], pytest.approx(result["eval_return_mean"]))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("batchsize=3", "unknown key 'batchsize'. Did you mean batch_size?"),
        ("+network.hiden=[3]", "unknown key 'network.hiden'. Did you mean network.hidden?"),
        ("gamma=1.5", "gamma must be at least 0 and at most 1, not 1.5"),
        ("steps=many", "steps: Value 'many'"),
        ("steps=[1", "cannot read 'steps=[1'"),
        ("seed=1,2", "--multirun"),
        ("agent=vanila", "Did you mean vanilla?"),
        ("env=Cartpole-v1", "unknown environment 'Cartpole-v1'. Did you mean CartPole-v1?"),
        ("env=Pendulum-v1 hydra.run.dir=a/b", "which is continuous"),
        ("resume=nowhere", "is not a run's folder"),
        pytest.param(
            "device=cuda",
            "finds no CUDA GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_folder(tmp_path, arguments, message):
    done = command(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Taxi-v3"}, "Did you mean Taxi-v4"),
        ({"env": "no_such_module:Env-v0"}, "No module named 'no_such_module'"),
        ({"env.kwargs.gravity": 1}, "unexpected keyword argument 'gravity'"),
        ({"env.wrappers": ["TimeLimit"]}, "TimeLimit: missing a required argument"),
        ({"lr.start": float("nan")}, "lr.start must be above 0"),
        ({"network.hidden": [0]}, "each width"),
        ({"network.torso": "nature"}, "needs an image"),
        ({"target_rule": "doubel"}, "Did you mean double"),
        ({"exploration.kwargs.heat": 1}, "unexpected keyword argument 'heat'"),
        ({"device": "gpu"}, "device must be"),
        ({"num_seeds": 10**6}, "at most 1024"),
    ],
)
def test_fit_refuses_the_same_way(brief, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        brief(**settings)
    assert not list(tmp_path.iterdir())


def test_precedence_is_defaults_then_preset_then_agent_then_command_line(tmp_path):
    (tmp_path / "mine/env").mkdir(parents=True)
    preset = "# @package _global_\nn_step: 7\ngamma: 0.5\nbatch_size: 5\n"
    (tmp_path / "mine/env/Blackjack-v1.yaml").write_text(preset)
    arguments = ["-cd", "mine", "env=Blackjack-v1", "agent=vanilla", "hydra.run.dir=run"]
    done = command(*arguments, *BRIEF_ARGS, cwd=tmp_path)
    assert "preset: env/Blackjack-v1.yaml" in done.stdout
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert (config["gamma"], config["n_step"], config["batch_size"]) == (0.5, 1, 16)


def test_a_sweep_over_ids_with_and_without_a_preset(tmp_path):
    sweep = ["-m", "env=CartPole-v1,toy_envs:Endless-v0", "seed=3,4", "hydra.sweep.dir=sweep"]
    done = command(*sweep, "+env.kwargs.max_episode_steps=6", *BRIEF_ARGS, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("preset: none") == 2
    results = [json.loads(path.read_text()) for path in tmp_path.glob("sweep/*/*/result.json")]
    found = {(result["env"], result["seed"], result["eval_return_mean"]) for result in results}
    assert found == {
        (env, seed, 6) for env in ("CartPole-v1", "toy_envs:Endless-v0") for seed in (3, 4)
    }


def test_runs_never_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = {"steps": 16, "eval": {"episodes": 1, "times": 1}, "quiet": True}
    first, second = (dqn.fit("CartPole-v1", **small) for _ in range(2))
    assert first.folder != second.folder
    before = {path: path.stat().st_mtime_ns for path in first.folder.rglob("*")}
    done = command(f"hydra.run.dir={first.folder}", cwd=tmp_path)
    assert done.returncode == 1 and "already holds a run" in done.stderr
    assert {path: path.stat().st_mtime_ns for path in first.folder.rglob("*")} == before


def test_fit_works_inside_another_hydra_app(brief):
    with hydra.initialize(version_base="1.3"):
        assert brief().results[0]["steps"] == 800
        assert hydra.compose(overrides=["+mine=1"]).mine == 1


def test_help_teaches_and_needs_no_torch(tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "dqn.train", "--help"]
    done = subprocess.run(line, cwd=tmp_path, env=ENVIRON, capture_output=True, text=True)
    assert "num_seeds=8" in done.stdout and "vanilla" in done.stdout and "gamma:" in done.stdout
    assert "hydra" in done.stderr and "torch" not in done.stderr


def test_paths_may_hold_any_character_and_a_tilde_is_home(tmp_path, monkeypatch):
    monkeypatch.setitem(ENVIRON, "HOME", str(tmp_path / "home"))
    done = command("hydra.run.dir=~/é #1=a,b", *BRIEF_ARGS, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    arguments = ['run="~/é #1=a,b"', "out=(ü)=#", "episodes=1"]
    assert command(*arguments, module="dqn.evaluate", cwd=tmp_path).returncode == 0
    assert (tmp_path / "home/é #1=a,b/seed-0/policy.pt").exists()
    assert (tmp_path / "(ü)=#/seed-0/evaluation.json").exists()
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("runs=[~/a,'b,c',é]", ["/home/me/a", "b,c", "é"]),
        ("out=C:\\new folder\\", "C:\\new folder\\"),
        ('out=a"b', 'a"b'),
        ("out=007", "007"),
        ("out=null", None),
        ("policy=~/a.csv", "/home/me/a.csv"),
    ],
)
def test_hydra_reads_a_path_as_it_was_typed(typed, meant, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    key, _, value = typed.partition("=")
    word = f"{key}={paths.for_hydra(key, value, is_sweep=False)}"
    assert OverridesParser.create().parse_overrides([word])[0].value() == meant


def test_a_command_whose_reader_has_gone_finishes_quietly(tmp_path):
    line = [sys.executable, "-m", "dqn.train", *BRIEF_ARGS, "hydra.run.dir=run"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, cwd=tmp_path, env=ENVIRON, **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert (tmp_path / "run/seed-0/result.json").exists()
