import gymnasium as gym
from gymnasium import spaces
from helpers import make_agent
from toy_envs import Endless

import dqn
from dqn.envs.config import EnvConfig
from dqn.envs.vectorised import vector_spec
from dqn.run.scoring import Evaluator
from dqn.tensors.rng import Rng


class ShortOrLong(gym.Env):
    """Every episode of one instance has the same length: 1 and 50 in turn, as they are made."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)
    made = 0

    def __init__(self):
        self.length = (1, 50)[ShortOrLong.made % 2]
        ShortOrLong.made += 1

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, 1.0, self.t == self.length, False, {}


def test_each_environment_plays_a_fixed_quota():
    agent, _ = make_agent(ShortOrLong, num_seeds=2)
    ShortOrLong.made = 0
    evaluator = Evaluator(ShortOrLong, [0, 1], gamma=0.5, cap=None, num_envs=2)
    scores = evaluator(agent.q, 7, Rng([0, 1], "evaluation"))
    assert scores.returns.tolist() == [[1, 50, 1, 50, 1, 50, 1]] * 2
    assert scores.discounted[0, :2].round(6).tolist() == [1, 2]


def test_an_episode_without_end_is_cut_at_a_cap_and_the_summary_says_so(tmp_path, capsys):
    run = dqn.fit(Endless, folder=tmp_path, steps=80, eval={"episodes": 2, "times": 1})
    assert run.scores == {0: 10_000}
    assert run.results[0]["eval_episodes_capped"] == 2
    assert "2 episodes did not end, and were cut at the cap of 10,000" in capsys.readouterr().out


def test_gymnasiums_vectorised_cartpole_scores_as_the_plain_one_does(brief):
    plain, vectorised = (
        brief(num_seeds=2, **{"eval.episodes": 400, "eval.num_envs": width}).results
        for width in (40, 400)
    )
    for ours, theirs in zip(vectorised, plain, strict=True):
        assert ours["eval_return_mean"] != theirs["eval_return_mean"]  # other start states
        error = theirs["eval_return_std"] * (2 / 400) ** 0.5
        assert abs(ours["eval_return_mean"] - theirs["eval_return_mean"]) < 3.5 * error
    assert vector_spec(EnvConfig("CartPole-v1", wrappers=["FlattenObservation"])) is None
