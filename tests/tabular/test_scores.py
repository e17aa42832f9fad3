"""What a run leaves for a report to draw and for a search to maximise."""

import numpy as np
import pytest

import tabular
from dqn.common.events import read_scalars

TAGS = ("episode/return", "episode/count", "eval/return")


def curves(run, seed=0):
    return read_scalars(run.folder / f"seed-{seed}", TAGS)


def test_on_the_cliff_sarsa_wins_online_and_q_learning_wins_greedily():
    settings = {"epsilon": 0.1, "episodes": 3000, "log_points": 3, "plot": False}
    sarsa, q = (
        curves(tabular.fit("CliffWalking-v1", m, **settings)) for m in ("sarsa", "q_learning")
    )
    for logged in (sarsa, q):
        assert list(logged["episode/count"].values()) == [1000, 2000, 3000]
        assert logged["episode/return"].keys() == logged["episode/count"].keys()

    def last(logged, tag):
        return list(logged[tag].values())[-1]

    assert last(sarsa, "episode/return") > -30 and last(q, "episode/return") < -40
    assert last(q, "eval/return") == -13 and last(sarsa, "eval/return") in (-15, -17)


def test_evaluating_along_the_way_changes_nothing_that_is_learned():
    env = tabular.StepEnv(lambda _, action, __: (0, action + np.random.random(), True), 1, 2)
    few, many = (tabular.fit(env, steps=500, log_points=points) for points in (1, 10))
    assert np.array_equal(few.tables().Q, many.tables().Q)
    assert 1 < curves(many)["eval/return"][500] < 2


def test_a_policy_that_never_ends_is_marked_and_scores_worst():
    settings = {"gamma": 1, "plot": False, "eval_episodes": 1, "log_points": 1}
    always_up = np.tile([0, -9e9, -9e9, -9e9], (48, 1))
    stuck = tabular.fit("CliffWalking-v1", steps=1, initial_values=always_up, **settings)
    trained = tabular.fit("CliffWalking-v1", steps=200_000, **settings)
    assert (stuck.results[0]["never_ends"], trained.results[0]["never_ends"]) == (True, False)
    assert stuck.score < -1e9 and trained.score == pytest.approx(-13)


def test_a_better_prediction_scores_higher():
    short, long = (tabular.fit("RandomWalk-v0", "td", steps=n, plot=False) for n in (10, 100_000))
    assert short.score < -0.3 and -0.05 < long.score < 0
