"""Parts of a user's own: each sees one seed, is captured, and resumes exactly."""

import copy
import math
from collections import deque
from functools import partial

import numpy as np
import pytest
import torch
from helpers import BRIEF_ARGS, cartpole, command, make_agent, mixed, play, scalars, weights
from scipy import stats
from torch import nn
from toy_envs import Counter, Mdp

import dqn
from dqn import UserError
from dqn.common.names import name_of
from dqn.tensors.rng import TensorRng

pytestmark = pytest.mark.filterwarnings("error::dqn.capture.NotCaptured")
RANDOM_PLAY = {"epsilon.schedule": "constant", "cut_at_exploration": False, "optimizer.eps": 1e-3}


def textbook_td(nets, batch):
    rows = torch.arange(len(batch.action))
    with torch.no_grad():
        best = nets.online(batch.next_observation).q.argmax(1)
        target = batch.reward + batch.discount * nets.target(batch.next_observation).q[rows, best]
    q = nets.online(batch.observation).q.gather(1, batch.action[:, None])[:, 0]
    return nn.functional.mse_loss(q, target), {"mean_target": target.mean(), "one": 1}


@pytest.mark.parametrize("capture", [False, True])
def test_a_term_written_for_one_seed_equals_the_built_in_one(brief, capture):
    options = {"num_seeds": 3, **RANDOM_PLAY}
    ours, own = brief(**options), brief(losses={"td": textbook_td}, capture=capture, **options)
    for seed in range(3):
        torch.testing.assert_close(
            weights(own.folder, seed), weights(ours.folder, seed), rtol=1e-3, atol=1e-4
        )
    assert {value for _, value in scalars(own.folder, 2)["train/one"]} == {1}


def model(nets, width=16):
    return nn.Sequential(nn.Linear(nets.num_features, width), nn.Tanh(), nn.Linear(width, 4))


def model_loss(nets, batch):
    noisy = batch.estimate.features + 0.1 * batch.rng.normal(nets.num_features)
    error = (nets.extra["model"](noisy) - batch.next_observation).square().mean(-1)
    return (1 - batch.progress) * error, {"model_error": error}


class Temperature(nn.Module):
    """A term with a weight and a running mean of its own."""

    def __init__(self):
        super().__init__()
        self.value = nn.Parameter(torch.randn(()))
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, nets, batch):
        self.mean.lerp_(batch.fields["height"].mean(), 0.1)
        return (self.value - self.mean) ** 2


def bonus(nets, batch):
    return batch._replace(reward=batch.reward + 0.1 * batch.fields["height"])


class Recent:
    def __init__(self):
        self.errors = deque(maxlen=3)

    def sample(self, replay, batch_size, rng):
        index = rng.choice(replay.newest(100 + int(10 * sum(self.errors)) % 2), batch_size)
        return index, np.linspace(0.5, 1, batch_size)

    def updated(self, index, priority):
        self.errors.append(round(float(priority.mean()), 1))


class TwoHeads(dqn.Head):
    width = 2

    def output_layer(self, features, actions):
        return nn.Linear(features, actions * 2)

    def q_values(self, outputs):
        return outputs.amin(-1)

    def loss(self, outputs, target, error_loss, rng):
        chosen = torch.where(rng.uniform() < 0.5, outputs[:, 0], outputs[:, 1])
        return error_loss(target - chosen)


class Shrink(dqn.Callback):
    def __init__(self):
        self.episodes, self.lengths = 0, []

    def on_episode(self, run, episode):
        self.episodes += 1
        self.lengths.append(episode.length)
        if self.episodes % 10 == 0:
            fresh = run.new_network()
            for weight, new in zip(run.nets.online.parameters(), fresh.parameters(), strict=True):
                weight.data = 0.9 * weight.data + 0.1 * new.data
                run.reset_optimizer(weight)
            run.log("shrink/steps", sum(self.lengths))


EVERYTHING = {
    "losses": {"model": {"_target_": model_loss, "weight": 0.5}, "temperature": Temperature},
    "extra_networks": {
        "model": {
            "_target_": model,
            "optimizer": {"name": "torch.optim:SGD", "kwargs": {"momentum": 0.9}},
        }
    },
    "transforms": [bonus],
    "replay": {
        "fields": {"height": lambda step: np.cos(step.observation[:, 2])},
        "sampler": Recent,
    },
    "network": {"head": TwoHeads, "dueling": True},
    "callbacks": [Shrink],
    **RANDOM_PLAY,
}


def test_all_the_seams_together_are_captured_and_keep_seeds_apart(brief):
    plain = brief(seed=0, num_seeds=2, **EVERYTHING)
    other, captured = (brief(seed=1, num_seeds=2, capture=x, **EVERYTHING) for x in (False, True))
    assert torch.equal(weights(plain.folder, 1), weights(other.folder, 1))
    torch.testing.assert_close(
        weights(captured.folder, 1), weights(other.folder, 1), rtol=1e-3, atol=1e-4
    )
    logged = scalars(captured.folder, 2)
    assert {"train/model_error", "train/loss_td", "train/loss_temperature", "shrink/steps"} <= set(
        logged
    )
    assert logged["train/loss_temperature"][-1][1] < logged["train/loss_temperature"][0][1] + 1
    with pytest.raises(UserError, match="has a head of its own"):
        plain.policy()
    assert plain.policy(head=TwoHeads).q_values(np.zeros(4)).shape == (2,)


@pytest.mark.parametrize("capture", [False, True])
def test_all_the_seams_resume_exactly(brief, crashed, capture):
    whole = brief(num_seeds=2, capture=capture, **EVERYTHING)
    resumed = dqn.fit(resume=crashed(num_seeds=2, capture=capture, **EVERYTHING), quiet=True)
    assert torch.equal(weights(resumed.folder, 1), weights(whole.folder, 1))
    assert vars(resumed.callbacks[1][0]) == vars(whole.callbacks[1][0])
    assert scalars(resumed.folder)["shrink/steps"] == scalars(whole.folder)["shrink/steps"]


class Counting:
    """Python state and PyTorch's own generator: not captured, but as right as the rest."""

    calls = 0

    def __call__(self, nets, batch):
        self.calls += 1
        return (batch.estimate.q * torch.randn(2)).sum(-1).square() / self.calls


def test_a_term_with_python_state_keeps_seeds_apart_and_resumes(brief, crashed):
    def options(seed):
        return {"losses": {"own": Counting}, "num_seeds": 2, "seed": seed}

    whole, resumed = brief(**options(0)), dqn.fit(resume=crashed(**options(1)), quiet=True)
    assert torch.equal(weights(resumed.folder, 1), weights(whole.folder, 1))


def test_an_extra_network_learns_at_its_own_rate_and_a_frozen_one_not_at_all():
    extra = {
        "fast": name_of(model),
        "slow": {"_target_": name_of(model), "optimizer": {"lr_factor": 0.01}},
        "copy": name_of(lambda nets: copy.deepcopy(nets.online).requires_grad_(False)),
    }

    def term(nets, batch):
        features = nets.extra["copy"].features(batch.observation)
        return (nets.extra["fast"](features) + nets.extra["slow"](features)).sum(-1)

    options = {"extra_networks": extra, "losses.own": name_of(term), "lr.start": 0.01}
    agent, source = make_agent(cartpole, num_seeds=2, **options)
    play(agent, source, 10)
    before = copy.deepcopy(agent.networks.extra.state_dict())
    agent.update()
    moved = {
        k: (x - before[k]).abs().max().item() for k, x in agent.networks.extra.state_dict().items()
    }
    # Adam's first step is the learning rate.
    assert moved["fast.copies.1.2.bias"] == pytest.approx(0.01, rel=1e-3)
    assert moved["slow.copies.1.2.bias"] == pytest.approx(0.0001, rel=1e-2)
    assert moved["copy.copies.1.layers.0.weight"] == 0


class ByKey(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        assert shapes == {"id": (3,), "image": (3, 8, 8), "x": (2,)}
        self.mix = nn.Bilinear(3, 2, 8)

    def forward(self, observation):
        assert observation["image"].shape[1:] == (3, 8, 8)
        return torch.cat(
            [self.mix(observation["id"], observation["x"]), observation["image"][:, 0, 0]], 1
        )


def test_a_torso_gets_a_dict_with_its_structure(brief):
    run = brief(mixed, steps=2400, num_seeds=2, network={"torso": ByKey, "structured": True})
    assert run.scores == {0: 1, 1: 1}
    assert run.policy(1, torso=ByKey).act(mixed().cues).tolist() == [0, 1]


class Diary(dqn.Callback):
    def __init__(self):
        self.events = []

    def on_start(self, run):
        self.events.append(("start", run.steps))

    def on_step(self, run, step):
        self.events.append(("step", step.observation.item(), step.next_observation.item()))

    def on_episode(self, run, episode):
        first = run.replay.batch(episode.index).observation.flatten().tolist()
        self.events.append(("episode", episode.total_reward, episode.length, first))

    def on_update(self, run, metrics):
        self.events.append(("update", run.updates, math.isfinite(metrics["loss"])))

    def on_evaluation(self, run, evaluation):
        self.events.append(("evaluation", run.steps, evaluation.mean_return, evaluation.is_final))

    def on_end(self, run):
        self.events.append(("end", (run.folder / "policy.pt").exists()))


def test_a_callback_hears_of_everything_in_order(fit):
    diary, options = (
        Diary(),
        {"steps": 4, "num_envs": 1, "steps_per_update": 2, "learning_starts": 0},
    )
    run = fit(
        partial(Counter, (1, 2)), callbacks=[diary], num_seeds=2, eval={"times": 2}, **options
    )
    episode = [("step", 0, 1), ("step", 1, 2), ("episode", 3, 2, [0, 1])]
    assert diary.events == [
        *(("start", 0), *episode, ("update", 1, True), ("evaluation", 2, 3, False)),
        *(*episode, ("update", 2, True), ("evaluation", 4, 3, True), ("end", True)),
    ]
    assert run.callbacks[0] == [diary] and run.callbacks[1][0].events == diary.events


class StopsBySeed(dqn.Callback):
    def on_step(self, run, step):
        if run.steps >= 200 + 100 * run.seed:
            run.stop()


def test_a_run_stops_once_every_seed_has_asked(brief):
    run = brief(callbacks=[StopsBySeed], num_seeds=2)
    assert [(result["steps"], result["status"]) for result in run.results] == [
        (300, "finished")
    ] * 2
    assert dqn.fit(resume=run.folder, quiet=True).scores == run.scores
    assert dqn.fit(resume=run.folder, callbacks=[], quiet=True).results[0]["steps"] == 800


class ChangesSeedOne(dqn.Callback):
    def on_start(self, run):
        first, *_, last = run.nets.online.layers
        self.before, self.shapes = first.weight.detach().clone(), set()
        if run.seed == 1:
            first.requires_grad_(False)
            last.register_forward_hook(lambda _, x, y: self.shapes.add(tuple(y.shape)))

    def on_end(self, run):
        self.has_moved = not torch.equal(self.before, run.nets.online.layers[0].weight)


def test_a_hook_or_a_frozen_layer_applies_to_its_own_seed(brief):
    run = brief(callbacks=[ChangesSeedOne], num_seeds=2, optimizer={"name": "adamw"})
    [untouched], [changed] = run.callbacks.values()
    assert (untouched.has_moved, untouched.shapes) == (True, set())
    assert not changed.has_moved and (16, 2) in changed.shapes


class Misspelt(dqn.Callback):
    def on_epsiode(self, run, episode):
        pass


class Replaces(dqn.Callback):
    def on_start(self, run):
        run.nets.online.layers[0] = nn.Linear(4, 64)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"callbacks": [Misspelt]},
            "nothing would call Misspelt.on_epsiode. Did you mean on_episode",
        ),
        ({"callbacks": [print]}, "has none of the methods"),
        ({"callbacks": [Replaces]}, "change weights in place"),
        ({"losses": {"own": lambda error: error}}, r"losses.own takes \(nets, batch\)"),
        (
            {"losses": {"own": lambda nets, batch: batch.estimate.q}},
            r"16 samples, and not shape \(16, 2\)",
        ),
        ({"losses": {"td": None}}, "holds no term"),
        ({"losses": [model_loss]}, "takes a dict"),
        ({"transforms": [lambda nets, batch: batch.reward]}, "must return the batch"),
        ({"replay.sampler": lambda replay, size, rng: np.full(size, replay.size)}, "outside range"),
        ({"replay.fields.x": lambda step: 1.0}, "a row for each of the 4 environments"),
        (
            {"extra_networks.m": {"_target_": model, "depth": 1}},
            "unexpected keyword argument 'depth'",
        ),
        ({"network.head": nn.Identity}, "must be a dqn.Head"),
        ({"network.head_kwargs.width": 3}, "is for a network.head of your own"),
        ({"optimizer.kwargs.momentum": 0.9}, "unexpected keyword argument 'momentum'"),
    ],
)
def test_a_part_that_cannot_work_gets_one_line(brief, settings, message):
    with pytest.raises(UserError, match=message):
        brief(**settings)


def test_parts_are_named_on_the_command_line(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def small(nets, batch, power):\n    return batch.estimate.q.abs().mean(-1) ** power\n"
        "class Hello:\n    def on_end(self, run):\n        run.log('hello', run.seed + 1)\n"
    )
    parts = ["losses.small={_target_:mine:small,power:2,weight:0.1}", "callbacks=[mine:Hello]"]
    done = command(
        *BRIEF_ARGS, *parts, "optimizer.name=torch.optim:SGD", "hydra.run.dir=r", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert scalars(tmp_path / "r")["hello"] == [(800, 1)] and "train/loss_small" in scalars(
        tmp_path / "r"
    )
    refused = command("resume=r", "steps=900", "losses.more=mine:small", cwd=tmp_path)
    assert "losses.more was None" in refused.stderr


def split_mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def test_an_updates_random_numbers():
    golden, rng = 0x9E3779B97F4A7C15, TensorRng(torch.tensor([5, 6]), torch.tensor(3.0))
    start = split_mix((6 + 3 * golden) % 2**64)
    expected = [split_mix((start + (2**36 + at) * golden) % 2**64) >> 40 for at in range(3)]
    assert (rng.uniform(3)[1] * 2**24).tolist() == expected
    draws = [
        rng.normal(5000)[0],
        rng.normal(5000)[0],
        rng.normal(5000)[1],
        rng.for_part().normal(5000)[0],
    ]
    assert all(stats.kstest(each, "norm").pvalue > 0.001 for each in draws)
    assert np.abs(np.corrcoef(torch.stack(draws)) - np.eye(4)).max() < 0.05
    assert stats.chisquare(rng.integers(7, 7000)[0].bincount()).pvalue > 0.001


def test_a_loop_of_ones_own_from_parts_made_by_hand():
    from dqn.agent import Agent
    from dqn.envs.batch import EnvBatch
    from dqn.envs.spaces import Interface
    from dqn.learner import Learner
    from dqn.networks.encoder import Encoder
    from dqn.networks.networks import Networks
    from dqn.networks.q_function import QFunction
    from dqn.networks.q_network import QNetwork
    from dqn.replay.buffer import ReplayBuffer
    from dqn.replay.samplers import Sampler
    from dqn.replay.sources import Collector
    from dqn.tensors.rng import Rng

    interface, seeds = Interface.of(Mdp()), [0]
    encoder = Encoder(interface, 1, standardize=True, background=False)
    q = QFunction(interface, encoder, QNetwork(encoder, 2, Rng(seeds, "weights")), 1)
    sampler = Sampler(ReplayBuffer(interface, (1, 16), 16_000, 1, 0.8, torch.device("cpu")), seeds)
    agent = Agent(Learner(Networks(q, seeds), sampler), num_envs=16, total_steps=16_000)
    source = Collector(EnvBatch(Mdp, interface, range(16), [0] * 16), sampler)
    while agent.steps < agent.total_steps:
        agent.count(source.collect(agent.act))
        for _ in range(agent.updates_due()):
            agent.update()
    assert dqn.Policy(q).q_values(np.arange(3)) == pytest.approx(Mdp.q_star(0.8), rel=0.1)
