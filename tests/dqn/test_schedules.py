import math

import pytest
from helpers import scalars

from dqn import UserError
from dqn.schedules import Schedule


def test_glie_includes_the_textbook_one_over_k():
    schedule = Schedule("glie", decay_episodes=1)
    assert [schedule(999, done, 1000) for done in range(4)] == pytest.approx(
        [1, 1 / 2, 1 / 3, 1 / 4]
    )


def test_glie_tends_to_zero_while_its_sum_grows_like_a_logarithm():
    schedule = Schedule("glie", decay_steps=10)
    assert schedule(10**9, 0, 1) < 1e-7
    decade = sum(schedule(k, 0, 1) for k in range(10**4, 10**5))
    assert decade == pytest.approx(10 * math.log(10), rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("linear", [1.0, 0.6, 0.2, 0.2]),
        ("exponential", [1.0, 0.2 + 0.8 / math.sqrt(2), 0.6, 0.4]),
        ("constant", [1.0, 1.0, 1.0, 1.0]),
    ],
)
def test_other_schedules(kind, expected):
    schedule = Schedule(kind, start=1.0, end=0.2, decay_fraction=0.1)
    assert [schedule(k, 0, 1000) for k in (0, 50, 100, 200)] == pytest.approx(expected)


def test_glie_with_a_floor_is_refused():
    with pytest.raises(UserError, match="tends to 0"):
        Schedule("glie", end=0.1).validate("epsilon")


def test_each_seed_follows_its_own_episodes(brief):
    run = brief(
        num_seeds=3,
        epsilon={"decay_episodes": 5},
        lr={"schedule": "glie", "start": 0.01, "decay_episodes": 20},
    )
    episodes = [result["episodes"] for result in run.results]
    assert len(set(episodes)) > 1
    for seed, count in enumerate(episodes):
        logged = scalars(run.folder, seed)
        assert logged["schedule/epsilon"][-1][1] == pytest.approx(5 / (5 + count))
        assert logged["schedule/learning_rate"][-1][1] == pytest.approx(0.2 / (20 + count))
