"""Python objects passed to `dqn.fit`."""

from functools import partial

import pytest
from gymnasium.wrappers import TransformReward
from torch import nn
from toy_envs import Counter

import dqn
from dqn import UserError


def test_objects_with_one_name_stay_apart(brief):
    wrappers = [partial(TransformReward, func=f) for f in (lambda r: r + 1, lambda r: r * 10)]
    run = brief(lambda: Counter(), loss=lambda error: error**2, **{"env.wrappers": wrappers})
    assert run.scores == {0: 5 * 20}


def test_keyword_arguments_arrive_as_given(brief):
    seen = []

    def make(table):
        seen.append(table)
        return Counter()

    brief(make, steps=1e2, **{"env.kwargs": {"table": {0: 1.0, "a.b": [2]}}})
    assert seen[0] == {0: 1.0, "a.b": [2]}


class LateMask(Counter):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [1, 0]}


ENV, MODULE = Counter(), nn.Linear(4, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": lambda: ENV}, "same environment every time"),
        ({"network.torso": lambda shape: MODULE, "num_seeds": 2}, "the same weights"),
        ({"network.torso": MODULE}, "not an instance"),
        ({"env.kwargs.function": print}, "functools.partial"),
        ({"env": LateMask}, "give it in both"),
        ({"env": "Taxi-v4", "exploration.rule": lambda q, *_: q.argmin(-1)}, "a masked action"),
        ({"experiment": "ablation"}, "is a sweep"),
    ],
)
def test_what_would_silently_go_wrong_is_refused(brief, settings, message):
    with pytest.raises(UserError, match=message):
        brief(**settings)


def test_a_seed_that_diverges_when_extended_does_not_pass_off_its_old_policy(brief):
    folder = brief().folder
    with pytest.raises(dqn.Diverged):
        dqn.fit(resume=folder, steps=1600, lr={"start": 1e30}, quiet=True)
    with pytest.raises(UserError, match="there is no policy"):
        dqn.load(folder)
    assert dqn.load(folder / "seed-0/policy.before-divergence.pt").act([0, 0, 0, 0]) in (0, 1)
