"""A policy is scored on observations that are normalised as they were in training."""

import gymnasium as gym
import numpy as np
import pytest

from dqn.evaluate import evaluate


class Level(gym.Env):
    """Shows about 90 or 110, for one step."""

    observation_space, action_space = gym.spaces.Box(0, 200, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = np.float32(self.np_random.choice([90, 110], 1))
        return self.level, {}

    def step(self, action):
        return self.level, float(action == (self.level[0] > 100)), True, False, {}


def plain():
    return gym.wrappers.NormalizeObservation(Level())


def in_rows(num_envs):
    return gym.vector.SyncVectorEnv([plain] * num_envs)


def as_one(num_envs):
    return gym.wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([Level] * num_envs))


@pytest.mark.filterwarnings("error:.*statistics again", "ignore:.*cannot reset some rows")
@pytest.mark.parametrize("make", [plain, in_rows, as_one])
def test_evaluation_has_the_statistics_of_training(brief, make):
    run = brief(make, num_seeds=2, steps=400, keep_best=True, **{"eval.episodes": 20})
    assert run.scores == {0: 1, 1: 1}
    assert run.results[0]["best_eval_return_mean"] == 1
    assert evaluate(run.folder / "seed-1", factory=make, episodes=20)[0]["return_mean"] == 1
    if make is not as_one:
        env = run.policy(1).freeze_statistics(plain())
        assert abs(env.reset(seed=0)[0]) == pytest.approx(1, abs=0.2)
