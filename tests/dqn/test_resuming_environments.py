"""What an environment keeps from one episode to the next comes back, or is refused by name."""

import collections
import dataclasses
import enum
import itertools
import logging
import pickle
import threading
import time
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from toy_envs import Counter

import dqn
from dqn import UserError, storage

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
Pair = collections.namedtuple("Pair", "count colour")
Colour = enum.Enum("Colour", "RED")


class Numbered(Counter):
    """Episodes of one step, which pays `next_number()` as it was at the reset."""

    def __init__(self, holds=None):
        super().__init__((0,), terminate=True)
        self.resets, self.held = 0, holds and holds()

    def next_number(self):
        self.resets += 1
        return self.resets

    def reset(self, **kwargs):
        self.rewards = (self.next_number(),)
        return super().reset(**kwargs)


@pytest.fixture
def resumed(brief):
    """Trains for 100 steps, resumes to 200, and returns every step's reward."""

    def run(make, between=lambda folder: None, **settings):
        folder = brief(make, steps=100, num_envs=1).folder
        between(folder)
        dqn.fit(make, resume=folder, steps=200, quiet=True, **settings)
        replay = storage.load(folder / "checkpoint.pt", "checkpoint")["source"]["replay"]
        return replay["reward_flags"][0, :, 0].tolist()

    return run


HELD = {
    "path": Path.cwd,
    "logger": partial(logging.getLogger, "maze"),
    "uuid": uuid.uuid4,
    "start time": time.time,
    "lambda": lambda: lambda: 1,
    "lock in a dict": lambda: {"lock": threading.Lock()},
    "data set": partial(np.ones, 1_000_000),
    "network": partial(torch.nn.Linear, 2, 2),
}


@pytest.mark.parametrize("held", HELD)
def test_a_count_of_resets_goes_on_whatever_else_is_held(resumed, held):
    assert resumed(partial(Numbered, HELD[held])) == list(range(1, 201))


@dataclasses.dataclass(slots=True)
class Tally:
    lock: object = dataclasses.field(default_factory=threading.Lock)
    count: int = 0

    def __call__(self):
        self.count += 1
        return self.count


def closure():
    count = 0

    def next_number():
        nonlocal count
        count += 1
        return count

    return next_number


def in_place(array):
    def next_number():
        array[0] += 1
        return float(array[0])

    return next_number


def in_new_objects():
    kept = [Pair(0, Colour.RED)]

    def next_number():
        kept[0] = Pair(kept[0].count + 1, Colour.RED)
        return kept[0].count

    return next_number


class Delegating(Numbered):
    def next_number(self):
        return self.held() if callable(self.held) else next(self.held)


@pytest.mark.parametrize(
    "holds",
    [
        Tally,
        closure,
        in_new_objects,
        partial(itertools.count, 1),
        lambda: in_place(np.zeros(1_000_000)),
        lambda: in_place(torch.zeros(1)),
    ],
)
def test_the_count_may_be_kept_anywhere(resumed, holds):
    assert resumed(partial(Delegating, holds)) == list(range(1, 201))


def test_workers_restore_it_too(resumed):
    assert resumed(partial(Delegating, closure), num_workers=1) == list(range(1, 201))


@pytest.mark.parametrize("holds", [lambda: (x for x in range(1, 999)), lambda: iter(range(1, 999))])
def test_state_that_cannot_be_carried_is_refused_by_name(resumed, holds, monkeypatch):
    with pytest.raises(UserError, match=r"Delegating\.held changed during the run"):
        resumed(partial(Delegating, holds))

    def waive(folder):
        monkeypatch.setattr(Delegating, "not_resumed", ["held"], raising=False)

    assert resumed(partial(Delegating, holds), waive)[99:] == [100, 101, *range(3, 102)]


def test_what_cannot_be_seen_into_is_named(resumed):
    class Native:
        def __new__(cls):
            return super().__new__(cls)

    with pytest.warns(UserWarning) as caught:
        resumed(partial(Numbered, Native))
    assert "no checkpoint can see inside Numbered.held" in str(caught[0].message)


def test_a_layout_drawn_in_init_stays_the_runs_own(resumed):
    class Drawn(Numbered):
        def next_number(self):
            return self.held

    assert len(set(resumed(partial(Drawn, lambda: np.random.default_rng().random())))) == 1


def test_an_older_checkpoints_copy_of_the_whole_environment_is_used(resumed):
    def as_format_2(folder):
        content, env = torch.load(folder / "checkpoint.pt"), Numbered()
        for _ in range(101):
            env.reset()
        made_with = "[('resets', 0), ('terminate', True)]"
        [saved] = content["source"]["envs"]["envs"]
        saved = {"episode": saved["episode"], "copy": pickle.dumps(env), "made_with": made_with}
        content["source"]["envs"]["envs"] = [saved]
        torch.save(content, folder / "checkpoint.pt")

    assert resumed(Numbered, as_format_2) == list(range(1, 201))
