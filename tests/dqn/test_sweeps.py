import json
import shutil
import signal
import subprocess
import sys

import pytest
import torch
import yaml
from helpers import BRIEF_ARGS, ENVIRON, command, curves, weights

from dqn.common import cli

SWEEP = ["-m", "agent=vanilla,double", "network.hidden=[8],[8,8]", *BRIEF_ARGS]


def jobs(folder):
    return {path.parent.name: path.parent for path in folder.glob("*/config.yaml")}


def assert_same_jobs(first, second):
    assert jobs(first).keys() == jobs(second).keys()
    for name, folder in jobs(first).items():
        assert torch.equal(weights(folder), weights(second / name))
        assert curves(folder) == curves(second / name)


@pytest.fixture(scope="module")
def basic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("basic")
    done = command(*SWEEP, f"hydra.sweep.dir={folder}", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_folders_are_named_by_what_varies(basic):
    names = sorted(name.rpartition("-")[0] for name in jobs(basic))
    assert names == [
        f"agent={agent},network.hidden=_{hidden}"
        for agent in ("double", "vanilla")
        for hidden in ("8", "8,8")
    ]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launchers_give_the_results_of_the_basic_one(basic, tmp_path, launcher):
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.partition('_')[0]}_launcher")
    done = command(*SWEEP, f"hydra/launcher={launcher}", "hydra.sweep.dir=sweep", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert_same_jobs(basic, tmp_path / "sweep")


def test_running_a_sweep_again_skips_resumes_and_refuses_other_settings(tmp_path):
    sweep = ["-m", *BRIEF_ARGS, "steps=4000", "seed=0", "n_step=1,2,3"]
    assert command(*sweep, "hydra.sweep.dir=whole", cwd=tmp_path).returncode == 0
    line = [sys.executable, "-m", "dqn.train", *sweep, "hydra.sweep.dir=broken"]
    with subprocess.Popen(
        line, cwd=tmp_path, env=ENVIRON, text=True, stdout=subprocess.PIPE
    ) as run:
        next(text for text in run.stdout if "folder:" in text and "n_step=2" in text)
        next(run.stdout)
        run.send_signal(signal.SIGTERM)
        run.communicate()
    again = command(*sweep, "hydra.sweep.dir=broken", "threads=1", cwd=tmp_path)
    assert "n_step=1: already finished" in again.stdout
    assert again.stdout.count(", from step") == 1
    assert_same_jobs(tmp_path / "whole", tmp_path / "broken")

    record = (tmp_path / "broken/multirun.yaml").read_text()
    other = command(*sweep, "hydra.sweep.dir=broken", "gamma=0.5", cwd=tmp_path)
    assert other.returncode == 1 and "gamma was not given, and is now 0.5" in other.stderr
    assert (tmp_path / "broken/multirun.yaml").read_text() == record
    assert command("resume=broken/n_step=3", "steps=4080", cwd=tmp_path).returncode == 0


def test_a_failed_job_is_reported_and_spoils_no_other(tmp_path):
    sweep = ["-m", "env=Nothing-v0,CartPole-v1,Pendulum-v1", "hydra.sweep.dir=sweep"]
    done = command(*sweep, *BRIEF_ARGS, cwd=tmp_path)
    assert done.returncode == 1
    assert "env=Nothing-v0: failed" in done.stderr and "env=Pendulum-v1: failed" in done.stderr
    assert (tmp_path / "sweep/env=CartPole-v1/seed-0/policy.pt").exists()
    assert "continuous" in (tmp_path / "sweep/env=Pendulum-v1/error.txt").read_text()


def test_divergence_is_a_result_and_no_failure_where_it_is_allowed(tmp_path):
    settings = [*BRIEF_ARGS, "lr.start=1e30", "allow_divergence=true", "hydra.run.dir=run"]
    done = command(*settings, cwd=tmp_path)
    assert done.returncode == 0 and "seed 0 diverged" in done.stdout
    assert json.loads((tmp_path / "run/seed-0/result.json").read_text())["status"] == "diverged"


def test_a_diverged_job_is_still_a_failure_when_the_sweep_runs_again(tmp_path):
    for _ in range(2):
        done = command("-m", "lr.start=1e30,1e31", "hydra.sweep.dir=.", *BRIEF_ARGS, cwd=tmp_path)
        assert done.returncode == 1
        assert "diverged" in (tmp_path / "lr.start=1e+30/error.txt").read_text()


def test_a_sweep_that_is_refused_whole_leaves_no_folder(tmp_path):
    done = command("-m", "gamma=2,3", cwd=tmp_path)
    assert done.returncode == 1 and "gamma must be" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_search_maximises_the_interquartile_mean_and_outlives_divergence(tmp_path):
    pytest.importorskip("optuna")
    search = ["experiment=tune", "agent=vanilla", "hydra.sweeper.n_trials=6", "hydra.sweep.dir=."]
    done = command(*search, *BRIEF_ARGS, "lr.start=choice(1e-3,1e4)", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    trials = [
        [json.loads(path.read_text())["eval_return_mean"] for path in trial.glob("*/result.json")]
        for trial in tmp_path.glob("trial-*")
    ]
    middles = [sum(sorted(scores)[1:3]) / 2 for scores in trials if None not in scores]
    assert len(trials) == 6 and 0 < len(middles) < 6
    best = yaml.safe_load((tmp_path / "optimization_results.yaml").read_text())
    assert best["best_value"] == max(middles)


@pytest.mark.parametrize(
    ("study", "count"), [("ablation", 4), ("exploration", 8), ("rainbow_ablation", 7)]
)
def test_each_ready_study_runs_jobs_that_all_differ(tmp_path, study, count):
    small = [*BRIEF_ARGS, "steps=240", "num_seeds=1", "hydra.sweep.dir=."]
    done = command(f"experiment={study}", *small, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    settings = {(folder / "config.yaml").read_text() for folder in jobs(tmp_path).values()}
    assert len(settings) == count


def test_a_launcher_that_swept_files_cannot_choose_is_named(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    (tmp_path / "experiment").mkdir()
    for name in "ab":
        text = "# @package _global_\ndefaults:\n  - override /hydra/launcher: joblib\n"
        (tmp_path / f"experiment/{name}.yaml").write_text(text)
    done = command("-m", "-cd", ".", "experiment=a,b", *BRIEF_ARGS, cwd=tmp_path)
    assert done.returncode == 0 and done.stderr.count("add hydra/launcher=joblib") == 2


def test_a_sweep_from_before_a_key_existed_is_the_same_sweep(basic, tmp_path):
    shutil.copytree(basic, tmp_path / "sweep")
    for folder in jobs(tmp_path / "sweep").values():
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
        del config["eval"]["epsilon"], config["env"]["preprocessing"]
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
    done = command(*SWEEP, "hydra.sweep.dir=sweep", cwd=tmp_path)
    assert done.stdout.count("already finished") == 4


@pytest.mark.parametrize(("device", "gpus"), [("auto", None), ("cuda", 1)])
def test_slurm_is_asked_for_memory_and_for_the_gpu_that_a_job_needs(device, gpus):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    launcher = cli.compose("config", ["hydra/launcher=slurm", f"device={device}"]).hydra.launcher
    assert (launcher.mem_gb, launcher.gpus_per_node) == (12, gpus)
