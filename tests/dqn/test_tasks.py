"""What an id and its wrappers make, and when a score has a threshold."""

from functools import partial

import gymnasium as gym
import pytest
import yaml
from helpers import BRIEF
from toy_envs import Counter, Masked

import dqn
from dqn import UserError
from dqn.envs.config import EnvConfig
from dqn.envs.make import env_factory, find_spec
from dqn.evaluate import evaluate
from dqn.run import scoring

TINY = {"steps": 8, "num_envs": 1, "eval": {"max_episode_steps": 3, "episodes": 1, "times": 1}}


def env_of(run):
    return env_factory(EnvConfig(**settings_of(run)["env"]))()


def settings_of(run):
    return yaml.safe_load((run.folder / "config.yaml").read_bytes())


@pytest.mark.filterwarnings("ignore:steps is within")
@pytest.mark.parametrize(
    ("env_id", "settings", "shape", "sticky"),
    [
        ("PongNoFrameskip-v4", {}, (4, 84, 84), 0),
        ("ale_py:Pong-v0", {}, (4, 84, 84), 0.25),
        ("ALE/Pong-v5", {"env.wrappers": ["RecordEpisodeStatistics"]}, (4, 84, 84), 0.25),
        ("Pong-v4", {"env.preprocessing": [], "env.kwargs.obs_type": "ram"}, (128,), 0),
    ],
)
def test_every_atari_id_gets_the_preset_and_four_frames_a_step(
    fit, env_id, settings, shape, sticky
):
    pytest.importorskip("ale_py")
    run = fit(env_id, **TINY, **settings)
    assert run.results[0]["eval_epsilon"] == 0.01
    with env_of(run) as env:
        assert env.reset(seed=0)[0].shape == shape
        assert env.step(0)[4]["episode_frame_number"] == 4
        assert env.unwrapped.ale.getFloat("repeat_action_probability") == sticky


@pytest.mark.filterwarnings("ignore:steps is within")
def test_an_atari_run_with_its_preprocessing_among_its_wrappers_means_the_same(fit):
    pytest.importorskip("ale_py")
    run = fit("ALE/Pong-v5", **TINY, **{"env.kwargs.full_action_space": True})
    config = settings_of(run)
    config["env"]["wrappers"] = config["env"].pop("preprocessing")
    (run.folder / "config.yaml").write_text(yaml.safe_dump(config))
    assert evaluate(run.folder, episodes=1)[0]["epsilon"] == 0.01
    with env_of(dqn.fit(resume=run.folder, steps=12, quiet=True)) as env:
        assert (env.observation_space.shape, env.action_space.n) == ((4, 84, 84), 18)
    with pytest.raises(UserError, match=r"set env\.preprocessing to replace"):
        fit("ALE/Pong-v5", **TINY, **{"env.wrappers": config["env"]["wrappers"]})


def test_minigrid_ids_are_found_as_shipped():
    pytest.importorskip("minigrid")
    assert find_spec("MiniGrid-Empty-5x5-v0").kwargs == {"size": 5}


def test_evaluation_explores_as_told_and_shows_its_progress(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(scoring, "PROGRESS_EVERY_SECONDS", 0)
    run = dqn.fit(Masked, folder=tmp_path, **{**BRIEF, "eval.episodes": 400, "eval.epsilon": 1})
    assert run.scores[0] == pytest.approx(5 - 4, abs=0.8)  # The greedy policy scores 7.
    output = capsys.readouterr().out
    assert "evaluating: 25 of 400 episodes done" in output and "at epsilon 1:" in output


@pytest.mark.parametrize(
    ("settings", "has_threshold"),
    [
        ({}, True),
        ({"env.wrappers": ["FlattenObservation", "RecordEpisodeStatistics"]}, True),
        ({"env.kwargs.max_episode_steps": 100}, False),
        ({"eval.max_episode_steps": 100}, False),
        ({"env.kwargs.sutton_barto_reward": True}, False),
        ({"env.wrappers": ["toy_envs:Curriculum"]}, False),
    ],
)
def test_a_changed_task_has_no_threshold(tmp_path, capsys, settings, has_threshold):
    dqn.fit("CartPole-v1", folder=tmp_path, **{**BRIEF, "steps": 96}, **settings)
    assert ("threshold of 475" in capsys.readouterr().out) == has_threshold


class OldStep(Counter):
    def step(self, action):
        return super().step(action)[0], 1.0, False, {}


class OldReset(Counter):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


class Seedless(Counter):
    def reset(self):
        return super().reset()[0]


@pytest.mark.parametrize(
    "wrap", [lambda env: env, partial(gym.wrappers.FrameStackObservation, stack_size=2)]
)
@pytest.mark.parametrize("old", [OldStep, OldReset, Seedless])
def test_the_old_gym_interface_is_named(brief, old, wrap):
    with pytest.raises(UserError, match="old Gym interface"):
        brief(lambda: wrap(old()))
