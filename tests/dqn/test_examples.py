"""The published ideas of docs/examples do what their papers say, are captured, and resume."""

import importlib
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ROOT, scalars, weights
from scipy import stats
from toy_envs import Mdp

import dqn

sys.path.append(str(ROOT / "docs/examples"))
EXAMPLES = {
    path.stem: importlib.import_module(path.stem)
    for path in sorted((ROOT / "docs/examples").glob("*.py"))
}
pytestmark = pytest.mark.filterwarnings("error::dqn.capture.NotCaptured")


def short(name):
    """Settings under which each callback acts both before the crash and after it."""
    example = EXAMPLES[name]
    # Random play, and no dividing by tiny gradients, so that rounding errors stay small.
    calm = {"epsilon.schedule": "constant", "cut_at_exploration": False, "optimizer.eps": 1e-3}
    settings = {**example.SETTINGS, **calm, "steps": 1280, "steps_per_update": 16, "num_seeds": 4}
    if name in ("redo", "shrink_and_perturb"):
        settings["callbacks"] = [{"_target_": settings["callbacks"][0], "period": 15}]
    return {"env": getattr(example, "ENV", "CartPole-v1"), "lr.start": 5e-3, **settings}


@pytest.mark.parametrize("name", EXAMPLES)
def test_several_seeds_resume_exactly_and_are_captured(name, brief, crashed):
    whole = brief(capture=False, **short(name))
    resumed = dqn.fit(resume=crashed(capture=False, **short(name)), quiet=True)
    for seed in range(4):
        assert torch.equal(weights(resumed.folder, seed), weights(whole.folder, seed))
    assert not torch.equal(weights(whole.folder, 0), weights(whole.folder, 1))
    # Tracing takes a second or more for each seed, so two stand for the four.
    captured = brief(**{**short(name), "capture": True, "seed": 2, "num_seeds": 2})
    torch.testing.assert_close(
        weights(captured.folder, 3), weights(whole.folder, 3), rtol=1e-2, atol=1e-3
    )


class Casino(gym.Env):
    """Each of eight actions pays noise with a mean of 0, so every true Q-value is 0."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.normal(), False, True, {}


class Values(dqn.Callback):
    def __init__(self):
        self.seen = []

    def on_update(self, run, metrics):
        self.seen.append(metrics["q_mean"])


def overestimate(brief, callbacks=(), **settings):
    """Each seed's mean Q-value in the casino, over the second half of a run."""
    noisy = {"lr.schedule": "constant", "lr.start": 0.01, "epsilon.schedule": "constant"}
    common = {"gamma": 0.9, "n_step": 1, "target_sync.period_updates": 2, "num_seeds": 3}
    run = brief(
        Casino,
        **{**settings, **noisy, **common, "target_rule": "max", "normalize.rewards": False},
        **{"steps": 8000, "num_envs": 16, "steps_per_update": 32},
        callbacks=[Values, *callbacks],
    )
    return np.array([np.mean(each[0].seen[120:]) for each in run.callbacks.values()])


def test_averaging_past_networks_lowers_overestimation(brief):
    example = EXAMPLES["averaged_dqn"]

    def averaging(count):
        networks = {"past": {"_target_": example.past_networks, "count": count}}
        changes = {"extra_networks": networks, "callbacks": [example.ReplaceOldest(period=2)]}
        return overestimate(brief, **{**example.SETTINGS, **changes})

    one, ten = averaging(1), averaging(10)
    assert one.min() > 0.5 and np.abs(ten).mean() < 0.6 * one.mean()


def test_maxmin_lowers_overestimation(brief):
    settings = EXAMPLES["maxmin_dqn"].SETTINGS
    one, four = (
        overestimate(brief, **settings, **{"network.head_kwargs.networks": n}) for n in (1, 4)
    )
    assert one.min() > 0.5 and four.max() < 0.5 * one.min()


def test_hl_gauss_has_the_histogram_of_a_truncated_gaussian():
    head = EXAMPLES["hl_gauss"].HLGauss(0, 10, bins=20)
    for value in (0.2, 4.3, 9.9):
        gaussian = stats.truncnorm(-value / 0.375, (10 - value) / 0.375, value, 0.375)
        expected = np.diff(gaussian.cdf(np.linspace(0, 10, 21)))
        assert head.histogram(torch.tensor([value]))[0].numpy() == pytest.approx(expected, abs=1e-6)


def test_hl_gauss_learns_the_exact_values(brief):
    changes = {"gamma": 0.8, "network.head_kwargs": {"low": -2, "high": 12}, "n_step": 1}
    pace = {"steps": 12_000, "num_envs": 16, "steps_per_update": 16, "batch_size": 128}
    settings = {**EXAMPLES["hl_gauss"].SETTINGS, **changes, **pace}
    policy = brief(Mdp, **settings).policy(head=EXAMPLES["hl_gauss"].HLGauss)
    assert policy.q_values(np.arange(3)) == pytest.approx(Mdp.q_star(0.8), rel=0.1)


def at_the_end(brief, act, **settings):
    """What `act` returns, given a briefly trained run."""
    seen = SimpleNamespace()

    class Last(dqn.Callback):
        def on_end(self, run):
            with torch.no_grad():
                seen.result = act(run)

    brief(**{**settings, "callbacks": [Last]})
    return seen.result


def test_redo_revives_dead_neurons_and_keeps_the_q_values(brief):
    def kill_and_recycle(run):
        online, observation = run.nets.online, run.sample(256).observation
        for layer in online.layers[:2]:
            layer.bias[:, :20] = -1e3
        before, kept = online(observation), online.layers[0].weight[:, 20:].clone()
        EXAMPLES["redo"].ReDo(threshold=0).recycle(run)
        is_kept = (online.layers[0].weight[:, 20:] == kept).all(0)
        return before, online(observation), is_kept

    before, after, is_kept = at_the_end(brief, kill_and_recycle, **EXAMPLES["redo"].SETTINGS)
    assert not before.features[:, :20].any() and after.features[:, :20].any(0).sum() >= 12
    torch.testing.assert_close(after.q, before.q, rtol=1e-3, atol=1e-2)
    assert is_kept.sum() >= 40


def test_a_reset_shrinks_the_hidden_layers_and_renews_the_last(brief):
    def reset(run):
        for parameter in run.nets.online.parameters():
            parameter.fill_(10)
        EXAMPLES["shrink_and_perturb"].ShrinkAndPerturb().reset(run)
        return [[x.weight.numpy().ravel() for x in net.layers] for net in run.nets[:2]]

    (hidden, last), target = at_the_end(brief, reset)
    # New weights are uniform within 1 / sqrt(inputs), and the layers have 4 and 64 inputs.
    assert stats.kstest((hidden - 8) / 0.2, stats.uniform(-1 / 2, 1).cdf).pvalue > 0.001
    assert stats.kstest(last, stats.uniform(-1 / 8, 1 / 4).cdf).pvalue > 0.001
    assert np.array_equal(np.concatenate(target), np.concatenate([hidden, last]))


def test_the_next_state_loss_teaches_the_q_networks_features(brief):
    """With no TD term, only the auxiliary loss can move the Q-network."""
    settings = {**EXAMPLES["next_state"].SETTINGS, "losses.td": None}
    untrained = brief(**settings, **{"lr.start": 1e-12})
    run = brief(**settings, steps=4000, batch_size=64, **{"lr.start": 0.01})
    logged = scalars(run.folder)
    error, change = (
        np.median([value for _, value in logged[f"train/next_state_{name}"][-15:]])
        for name in ("error", "change")
    )
    assert error < 0.2 * change
    first, last = (x.policy().q.network.layers[0].weight for x in (untrained, run))
    assert (first - last).abs().mean() > 0.01


def with_and_without(fit, name):
    example, options = EXAMPLES[name], {"capture": True, "eval.times": 1}
    plain = {key: x for key, x in example.SETTINGS.items() if key != "transforms"}
    return [fit(example.ENV, **x, **options).results[0] for x in (example.SETTINGS, plain)]


def test_a_novelty_bonus_opens_a_lock_that_stays_shut_without_it(fit):
    assert [result["eval_return_mean"] for result in with_and_without(fit, "rnd")] == [1, 0]


def test_hindsight_solves_bit_flipping_and_the_real_goals_alone_do_not(fit):
    hindsight, plain = (result["eval_is_success_mean"] for result in with_and_without(fit, "her"))
    assert hindsight > 0.7 and plain < 0.2
