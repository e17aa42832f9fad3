import os
import random
import resource
import signal
import subprocess
import sys
import time
from functools import partial

import pytest
import torch
from helpers import BRIEF_ARGS, ENVIRON, Crash, command, curves, scalars, weights
from torch import nn
from toy_envs import GlobalNoise, Pays

import dqn
from dqn import UserError, storage
from dqn.common import runs


def dropout_torso(shape):
    return nn.Sequential(nn.Linear(shape[0], 9), nn.BatchNorm1d(9), nn.Dropout(0.2))


CASES = {
    "cartpole": ("CartPole-v1", {"num_seeds": 2, "eval.times": 4}),
    "lunar lander": ("LunarLander-v3", {"num_envs": 2}),
    "named function": ("toy_envs:Collector", {}),
    "masks": ("Taxi-v4", {"epsilon.decay_episodes": 2}),
    "wrapped ring": ("CartPole-v1", {"replay.capacity": 100, "env.kwargs.max_episode_steps": 9}),
    "frame stack": (
        "CartPole-v1",
        {"env.wrappers": [{"_target_": "FrameStackObservation", "stack_size": 3}]},
    ),
    "uncopyable": ("CartPole-v1", {"env.wrappers": ["toy_envs:Uncopyable"]}),
    "hidden state": (
        "CartPole-v1",
        {"env.wrappers": ["toy_envs:Curriculum", "NormalizeObservation"]},
    ),
    "global generator": ("CartPole-v1", {"env.wrappers": ["toy_envs:GlobalNoise"]}),
    "own torso": ("CartPole-v1", {"network.torso": dropout_torso, "num_seeds": 2}),
    "extended": ("CartPole-v1", {"exploration.rule": "extended", "network.head": "implicit"}),
    "rainbow": (
        "CartPole-v1",
        {
            "network.head": "categorical",
            "replay.sampler": "prioritized",
            "exploration.rule": "noisy",
        },
    ),
    "no replay or target": ("CartPole-v1", {"replay.enabled": False, "target_sync.enabled": False}),
}


@pytest.mark.filterwarnings("error:.*could not be restored")
@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_equals_the_uninterrupted_one(brief, crashed, case):
    env, settings = CASES[case]
    whole = brief(env, **settings)
    resumed = dqn.fit(resume=crashed(env, **settings), quiet=True)
    assert resumed.scores == whole.scores
    for seed in whole.scores:
        assert torch.equal(weights(resumed.folder, seed), weights(whole.folder, seed))
        assert curves(resumed.folder, seed) == curves(whole.folder, seed)


def test_a_run_can_resume_with_workers_and_before_its_first_checkpoint(brief, crashed):
    whole = brief()
    for folder, workers in ((crashed(), 2), (crashed(checkpoint_every=None), 0)):
        dqn.fit(resume=folder, num_workers=workers, quiet=True)
        assert torch.equal(weights(folder), weights(whole.folder))
        assert curves(folder) == curves(whole.folder)


def test_an_environment_that_cannot_be_restored_starts_again_and_says_so(crashed):
    pytest.importorskip("Box2D")
    folder = crashed("LunarLander-v3", **{"env.wrappers": ["toy_envs:WallClock"]})
    with pytest.warns(UserWarning, match="could not be restored, and start a new episode"):
        assert dqn.fit(resume=folder, quiet=True).results[0]["steps"] == 800


def test_extending_a_run_keeps_epsilon_falling_and_learns_on(brief):
    run = brief(epsilon={"decay_fraction": 0.25})
    before = weights(run.folder)
    for steps in (1600, 2400):
        assert dqn.fit(resume=run.folder, steps=steps, quiet=True).results[0]["steps"] == steps
    logged = scalars(run.folder)
    steps, epsilons = zip(*logged["schedule/epsilon"], strict=True)
    assert steps == tuple(range(80, 2401, 80))
    assert epsilons == pytest.approx([200 / (200 + step) for step in steps])
    assert len(logged["final/return"]) == 1
    assert not torch.equal(weights(run.folder), before)


def test_a_changed_setting_is_applied_or_refused(crashed):
    folder = crashed()
    for change in (
        {"gamma": 0.5},
        {"network.hidden": [8]},
        {"env": "Acrobot-v1"},
        {"agent": "vanilla"},
    ):
        with pytest.raises(UserError, match="cannot change on resuming"):
            dqn.fit(resume=folder, **change)
    with pytest.raises(UserError, match="already made 480 steps"):
        dqn.fit(resume=folder, steps=100)
    with pytest.raises(UserError, match="unknown key 'stepz'"):
        dqn.fit(resume=folder, stepz=100)
    dqn.fit("CartPole-v1", resume=folder, lr={"schedule": "constant", "start": 0.125}, quiet=True)
    assert scalars(folder)["schedule/learning_rate"][-1][1] == 0.125
    assert runs.read_config(folder, "dqn")["lr"]["start"] == 0.125


def test_the_command_resumes_with_only_what_it_names(brief, tmp_path):
    folder = brief("Blackjack-v1").folder
    for extra in ("experiment=minatar_paper", "hydra.run.dir=other"):
        assert command(f"resume={folder}", extra, cwd=tmp_path).returncode == 1
    assert command(f"resume={folder}", "steps=1e3", "lr={end:1e-4}", cwd=tmp_path).returncode == 0
    config = runs.read_config(folder, "dqn")
    assert (config["steps"], config["lr"]["start"], config["lr"]["end"]) == (1000, None, 1e-4)


def test_a_changed_environment_is_not_replaced_by_its_old_copy(brief, monkeypatch):
    folder = brief(Pays).folder
    with pytest.raises(UserError, match="cannot change on resuming"):
        dqn.fit(partial(Pays, 100.0), resume=brief(partial(Pays, 1.0)).folder, steps=1600)
    monkeypatch.setattr(Pays.__init__, "__defaults__", (100.0,))  # as an edit to its file would
    with pytest.warns(UserWarning, match="could not be restored"):
        dqn.fit(Pays, resume=folder, steps=1600, quiet=True)
    replay = storage.load(folder / "checkpoint.pt", "checkpoint")["source"]["replay"]
    assert replay["reward_flags"][0, 800:, 0].unique().tolist() == [100]


def test_a_signal_during_an_evaluation_leaves_the_global_generator_as_it_was(
    brief, tmp_path, monkeypatch
):
    settings = {"env.wrappers": [GlobalNoise], "eval.times": 2}
    whole, step, calls = brief(**settings), GlobalNoise.reward, iter(range(10**6))

    def reward(env, value):
        if next(calls) == 410:  # The evaluation starts after 400 steps.
            signal.raise_signal(signal.SIGTERM)
        return step(env, value)

    monkeypatch.setattr(GlobalNoise, "reward", reward)
    with pytest.raises(SystemExit):
        brief(**settings)
    resumed = dqn.fit(resume=tmp_path / "run-1", quiet=True)
    assert torch.equal(weights(resumed.folder), weights(whole.folder))
    assert curves(resumed.folder) == curves(whole.folder)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_bad_checkpoints_are_refused_and_nothing_is_harmed(brief):
    folder, other = brief().folder, brief(seed=1).folder
    path = folder / "checkpoint.pt"
    good = torch.load(path, weights_only=True)
    damage = {
        "cut short or damaged": lambda: os.truncate(path, 5000),
        "not a deep-q-lab checkpoint$": lambda: torch.save({"weight": torch.ones(1)}, path),
        "holds more than data": lambda: torch.save({**good, "agent": Crash()}, path),
        "has format 99": lambda: torch.save({**good, "format": 99}, path),
        "seed was 1, not 0": lambda: path.write_bytes((other / "checkpoint.pt").read_bytes()),
        "there is no checkpoint": path.unlink,
    }
    for message, spoil in damage.items():
        spoil()
        before = contents(folder)
        with pytest.raises(UserError, match=message):
            dqn.fit(resume=folder, steps=1600)
        assert contents(folder) == before


def test_a_saved_environment_builds_only_its_own_classes(crashed, tmp_path):
    folder, marker = crashed(), tmp_path / "made"
    content = torch.load(folder / "checkpoint.pt", weights_only=True)
    for env in content["source"]["envs"]["envs"]:
        env["values"] = env["episode"] = f"cos\nmkdir\n(V{marker}\ntR.".encode()
    torch.save(content, folder / "checkpoint.pt")
    with pytest.raises(UserError, match="no longer built of the parts"):
        dqn.fit(resume=folder, quiet=True)
    assert not marker.exists()


def test_a_second_process_is_refused(brief, tmp_path):
    folder = brief().folder
    with runs.hold(folder):
        done = command(f"resume={folder}", "steps=1600", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, f"error: another process is running in {folder}\n")


def test_a_failed_save_keeps_the_last_checkpoint(brief, tmp_path):
    folder = brief().folder
    before = (folder / "checkpoint.pt").read_bytes()

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    done = command(f"resume={folder}", "steps=1600", cwd=tmp_path, preexec_fn=fill_the_disk)
    assert done.returncode == 1
    assert (
        done.stderr.endswith("checkpoint.pt: File too large\n") and "Traceback" not in done.stderr
    )
    assert (folder / "checkpoint.pt").read_bytes() == before
    assert not list(folder.glob("*.partial"))


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_is_refused(brief):
    folder = brief().folder
    before = contents(folder)
    folder.chmod(0o555)
    with pytest.raises(UserError, match=r"cannot write .*Permission denied"):
        dqn.fit(resume=folder, steps=1600)
    folder.chmod(0o755)
    assert contents(folder) == before


LONGER = [*BRIEF_ARGS, "steps=8000", "log_every_steps=400", "eval.times=4"]


def start(*arguments, cwd):
    line = [sys.executable, "-m", "dqn.train", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(line, cwd=cwd, env=ENVIRON, text=True, **pipes)
    next(line for line in process.stdout if line.startswith("step"))
    return process


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert command(*LONGER, "hydra.run.dir=.", cwd=folder).returncode == 0
    return folder


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_go_on(uninterrupted, tmp_path, stop):
    process = start(*LONGER, "hydra.run.dir='my run'", cwd=tmp_path)
    process.send_signal(stop)
    advice = process.communicate()[1].splitlines()[-1]
    assert process.returncode == 128 + stop
    assert (
        0 < storage.load(tmp_path / "my run/checkpoint.pt", "checkpoint")["agent"]["steps"] < 8000
    )
    subprocess.run(advice, shell=True, cwd=tmp_path, env=ENVIRON, check=True, capture_output=True)
    assert torch.equal(weights(tmp_path / "my run"), weights(uninterrupted))
    assert curves(tmp_path / "my run") == curves(uninterrupted)
    assert [path.name for path in tmp_path.iterdir()] == ["my run"]


def test_sigkill_at_random_moments_changes_nothing(uninterrupted, tmp_path):
    delays = random.Random(0)
    arguments = [*LONGER, "checkpoint_every=40", "hydra.run.dir=run"]  # saving most of the time
    for _ in range(3):
        process = start(*arguments, cwd=tmp_path)
        time.sleep(delays.uniform(0, 0.05))
        process.kill()
        process.communicate()
        arguments = ["resume=run"]
    assert not (tmp_path / "run/seed-0/result.json").exists()
    assert command("resume=run", "checkpoint_every=null", cwd=tmp_path).returncode == 0
    assert torch.equal(weights(tmp_path / "run"), weights(uninterrupted))
    assert curves(tmp_path / "run") == curves(uninterrupted)


def test_the_replay_can_grow_after_a_checkpoint(brief):
    # Each truncation takes a spare frame, and a small replay starts with few.
    settings = {"env.kwargs.max_episode_steps": 3, "replay.capacity": 2000, "lr.start": 1e-4}
    eager = brief(**settings, capture=False)
    saving = brief(**settings, checkpoint_every=40)
    torch.testing.assert_close(weights(saving.folder), weights(eager.folder), rtol=1e-3, atol=1e-4)
