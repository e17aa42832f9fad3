"""The ids of bsuite and POPGym, and bsuite's scores."""

import numpy as np
import pytest
import torch
from helpers import weights

import dqn
from dqn import UserError
from dqn.envs.config import EnvConfig
from dqn.envs.make import env_factory

bsuite = pytest.importorskip("bsuite")
pytest.importorskip("popgym")


def test_a_bsuite_id_is_bsuites_own_task():
    ours, theirs = env_factory(EnvConfig("deep_sea/1"))(), bsuite.load_from_id("deep_sea/1")
    assert np.array_equal(ours.reset(seed=0)[0], theirs.reset().observation)
    for action in np.arange(12) % 2:
        (observation, reward, ended, cut, info), step = ours.step(action), theirs.step(action)
        assert np.array_equal(observation, step.observation)
        assert (reward, ended, cut) == (step.reward, step.last(), False)
    assert ended and info == theirs.bsuite_info()
    with pytest.raises(UserError, match="bsuite has no task 'deep_sea/21'"):
        env_factory(EnvConfig("bsuite/deep_sea/21"))


def test_each_seed_has_episodes_of_its_own():
    def cues(seed):
        env = env_factory(EnvConfig("memory_size/16"))()  # bsuite gives it the seed 0
        return env.reset(seed=seed)[0].tolist()

    assert cues(1) == cues(1) != cues(2)


@pytest.mark.filterwarnings("error:.*(could not be restored|no checkpoint can see)")
@pytest.mark.parametrize(
    "env", ["cartpole_noise/0", "deep_sea_stochastic/0", "popgym-RepeatPreviousEasy-v0"]
)
def test_a_run_on_a_suites_id_resumes_exactly(brief, crashed, env):
    settings = {"steps": 640, "steps_per_update": 40}
    whole, resumed = brief(env, **settings), dqn.fit(resume=crashed(env, **settings), quiet=True)
    assert torch.equal(weights(resumed.folder), weights(whole.folder))


def test_the_benchmark_counts_as_bsuite_does():
    from benchmarks import bsuite_radar

    # With no update it plays at random, and the arms' regrets are 0, 0.1, ... 1.
    with pytest.warns(UserWarning, match="nothing will be learned"):
        row = bsuite_radar.play("default", "bandit/0", seed=0, learning_starts=10**6)
    assert row["episode"] == 10_000
    assert row["total_regret"] == pytest.approx(10_000 - row["total_return"])
    assert row["total_regret"] == pytest.approx(5000, rel=0.03)
    assert bsuite_radar.score("bandit", [{**row, "total_regret": 1000}]) == pytest.approx(0.8)
    seas = [(10, 1000, 899), (10, 1200, 100), (20, 10_000, 9000), (20, 1200, 100)]
    rows = [dict(zip(("size", "episode", "total_bad_episodes"), x, strict=True)) for x in seas]
    assert [bsuite_radar.score("deep_sea", [row]) for row in rows] == [1, 0, 0, 1]
    assert bsuite_radar.thinned("abcdefghi", 3) == ["b", "e", "h"]


def test_minigrids_codes_are_read_one_hot_from_its_own_observations(brief):
    pytest.importorskip("minigrid")
    name = "MiniGrid-MemoryS7-v0"
    policy = brief(name, steps=100, read_as="symbols", **{"eval.max_episode_steps": 5}).policy()
    observation, _ = env_factory(EnvConfig(name))().reset(seed=0)
    assert policy.q_values(observation).shape == (7,)
    codes = torch.from_numpy(observation["image"])
    codes[0, 0, 0] = 14
    expected = (codes.flatten()[:, None] == torch.arange(12)).float()
    expected[0, 11] = 4
    assert torch.equal(policy.q.encoder.parts[1].flags(codes), expected.flatten())
