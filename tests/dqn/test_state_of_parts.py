"""Wherever Python keeps a part's state, each seed has its own, and a resume brings it back."""

import copy
import random
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pytest
import torch
from helpers import cartpole, make_agent, play, weights
from torch import nn

import dqn
from dqn import UserError
from dqn.capture import Captured, NotCaptured
from dqn.common.names import name_of

pytestmark = pytest.mark.filterwarnings("error:.*which a checkpoint cannot")


def centred(nets, batch, mean):
    mean.lerp_(batch.estimate.q.detach().mean(), 0.1)
    return (batch.estimate.q.mean(-1) - mean).square()


def closure():
    mean = torch.zeros(())
    return lambda nets, batch: centred(nets, batch, mean)


@dataclass(slots=True)
class Slotted:
    calls: int = 0

    def __call__(self, nets, batch):
        self.calls += 1
        return batch.estimate.q.square().mean(-1) / self.calls

    def term(self, nets, batch):
        return self(nets, batch)


class CountingTorso(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += self.training
        return x * (1 + 0.01 * self.calls)


@dataclass
class Note:
    length: int


class Tally:
    total = 0


class Perturbs(dqn.Callback):
    def __init__(self):
        self.notes, self.episodes, self.tally, self.rng = [], [], Tally(), random.Random(0)

    def on_start(self, run):
        self.average = copy.deepcopy(run.nets.online)

    def on_episode(self, run, episode):
        self.notes.append(Note(episode.length))
        self.episodes.append(episode)
        self.tally.total += self.rng.random()
        size = sum(x.length for x in self.notes) + sum(x.length for x in self.episodes)
        bias, mean = (x.layers[0].bias.data for x in (run.nets.online, self.average))
        mean.lerp_(bias, 0.5)
        bias += 1e-5 * (size + self.tally.total) * torch.randn_like(bias) + 0.1 * (mean - bias)


PARTS = {
    "closure": lambda: {"losses.own": closure()},
    "partial": lambda: {"losses.own": partial(centred, mean=torch.zeros(()))},
    "slots": lambda: {"losses.own": Slotted},
    "method": lambda: {"losses.own": Slotted().term},
    "torso": lambda: {"network.torso": CountingTorso},
    "global generators": lambda: {
        "losses.own": lambda _, x: x.estimate.q.mean(-1) * (random.random() - np.random.rand())
    },
    "callback": lambda: {"callbacks": [Perturbs]},
}


@pytest.mark.parametrize("name", PARTS)
def test_state_belongs_to_one_seed_and_resumes(brief, crashed, name):
    whole = brief(seed=0, num_seeds=2, **PARTS[name]())
    folder = crashed(seed=1, num_seeds=2, **PARTS[name]())
    resumed = dqn.fit(resume=folder, quiet=True, **PARTS[name]())
    assert torch.equal(weights(resumed.folder, 1), weights(whole.folder, 1))


class Centring(nn.Module):
    def __init__(self, shape, in_place):
        super().__init__()
        self.in_place = in_place
        self.register_buffer("mean", torch.zeros(shape))

    def forward(self, x):
        if self.training and self.in_place:
            self.mean += 0.1 * (x[0] - self.mean)
        elif self.training:
            self.mean = 0.9 * self.mean + 0.1 * x[0]
        return x - self.mean


@pytest.mark.filterwarnings("error::dqn.capture.NotCaptured")
@pytest.mark.parametrize("in_place", [True, False])
def test_a_torsos_buffer_reaches_the_target_however_it_is_updated(in_place):
    network = {"torso": name_of(Centring), "torso_kwargs": {"in_place": in_place}}
    agent, source = make_agent(
        cartpole, capture=in_place, network=network, target_sync={"period_updates": 6}
    )
    play(agent, source, 10)
    for _ in range(6):
        agent.update()
    online, target = (
        x.torsos[0].copies[0].mean for x in (agent.networks.online, agent.networks.target)
    )
    assert online.abs().sum() > 0 and torch.equal(online, target)


FACTOR = [2]


@cache
def first_factor():
    return FACTOR[0]


def test_a_cache_keeps_its_value():
    captured, x = Captured(lambda x: x * first_factor(), torch.device("cpu")), np.ones(1)
    with pytest.warns(NotCaptured, match="`first_factor` has a cache"):
        assert captured(x) == 2
    FACTOR[0] = 3
    assert captured(x) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda nets: nets.extra.update(copy=copy.deepcopy(nets.online)), "has been replaced"),
        (lambda nets: nets.extra["copy"].requires_grad_(True), "began frozen"),
    ],
)
def test_a_change_to_an_extra_network_that_would_be_lost_is_refused(brief, change, message):
    class Changes(dqn.Callback):
        def on_start(self, run):
            change(run.nets)

    extra = {"copy": lambda nets: copy.deepcopy(nets.online).requires_grad_(False)}
    with pytest.raises(UserError, match=message):
        brief(extra_networks=extra, callbacks=[Changes])
