"""Stopping early, keeping the best policy, starting from another, and logging `info`."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import BRIEF_ARGS, cartpole, command, scalars, weights
from toy_envs import Counter, Masked

import dqn
from dqn import UserError

OBS = np.array([[0.0, 0.1, -0.02, 0.3], [0.5, -1, 0.1, 0.9]], np.float32)


def test_a_run_ends_when_every_seed_has_reached_the_return(brief):
    run = brief(
        Masked, steps=8000, num_seeds=2, stop_at_return=7, eval={"times": 40, "episodes": 2}
    )
    steps = run.results[0]["steps"]
    assert run.scores == {0: 7, 1: 7} and steps < 2000
    curves = [dict(scalars(run.folder, seed)["eval/return"]) for seed in (0, 1)]
    assert [step for step in curves[0] if curves[0][step] == curves[1][step] == 7] == [steps]
    assert (
        dqn.fit(resume=run.folder, stop_at_return=None, steps=steps + 400, quiet=True).results[0][
            "steps"
        ]
        == steps + 400
    )


class Spoils(dqn.Callback):
    """From step 1,200, the policy takes the worst action."""

    def on_update(self, run, metrics):
        if run.steps >= 1200:
            run.nets.online.layers[-1].bias.data.copy_(torch.tensor([1e3, 1e2, -1e3]))


def test_the_best_policy_is_kept_and_outlasts_a_longer_run(brief):
    options = {"steps": 1600, "eval.times": 4, "num_seeds": 2, "steps_per_update": 4}
    run = brief(Masked, keep_best=True, callbacks=[Spoils], **options)
    for run in (run, dqn.fit(resume=run.folder, steps=2000, quiet=True)):  # noqa: B020
        for seed, result in enumerate(run.results):
            assert (result["eval_return_mean"], result["best_eval_return_mean"]) == (-5, 7)
            assert result["best_step"] == 800
            best = dqn.load(run.folder / f"seed-{seed}/policy.best.pt")
            assert best.act(0, mask=[0, 1, 1]) == 2


class Lottery(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.np_random.normal(), *rest


def test_the_best_policy_is_scored_on_other_episodes_than_chose_it(brief):
    options = {"num_seeds": 8, "eval": {"times": 20, "curve_episodes": 1, "episodes": 100}}
    run = brief(partial(Lottery, [0]), keep_best=True, **options)
    luckiest = [max(x for _, x in scalars(run.folder, seed)["eval/return"]) for seed in range(8)]
    assert np.mean(luckiest) > 1.2
    assert abs(np.mean([result["best_eval_return_mean"] for result in run.results])) < 0.12


def test_a_new_run_starts_from_weights_and_scales_on_another_environment(brief):
    source = brief(
        num_seeds=2, **{"env.wrappers": [partial(gym.wrappers.ClipReward, max_reward=0.25)]}
    )
    untrained = {"steps": 40, "learning_starts": 39, "steps_per_update": 8}
    # A function has no preset, so the network's sizes must come from the source.
    run = brief(cartpole, init_from=source.folder, seed=1, num_seeds=2, **untrained)
    for seed, from_seed in ((1, 1), (2, 1)):
        assert np.array_equal(
            run.policy(seed).q_values(OBS), source.policy(from_seed).q_values(OBS)
        )
    one = brief(cartpole, init_from=source.folder / "seed-0/policy.pt", lr={"start": 1e-9})
    assert one.policy().act(OBS).tolist() == source.policy(0).act(OBS).tolist()


def test_fine_tuning_acts_by_the_source_from_the_first_step_and_resumes(brief, crashed):
    source = brief(Masked, steps=1600, steps_per_update=4)
    options = {"init_from": source.folder, "epsilon.start": 0.0, "lr.start": 1e-4}
    whole = brief(Masked, **options)
    assert scalars(whole.folder)["episode/return"][0] == (80, 7)
    resumed = dqn.fit(resume=crashed(Masked, **options), quiet=True)
    assert torch.equal(weights(resumed.folder), weights(whole.folder))


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (
            "Acrobot-v1",
            {},
            r"does not fit this environment: it has observation of shape \(6,\), not .*\(4,\)",
        ),
        (
            "CartPole-v1",
            {"network.hidden": [32]},
            r"has network.hidden=\[64\], and this run \[32\]",
        ),
        ("CartPole-v1", {"network.activation": "relu"}, "has network.activation=silu"),
        ("CartPole-v1", {"exploration.rule": "noisy"}, "bias_sigma has the shape none"),
        ("CartPole-v1", {"init_from": "nowhere"}, "init_from: there is no run at"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(brief, env, settings, message):
    with pytest.raises(UserError, match=message):
        brief(env, **{"init_from": brief().folder, **settings})


def test_the_command_starts_from_a_run(brief, tmp_path):
    source = brief(network={"hidden": [9]}).folder
    done = command(*BRIEF_ARGS, f"init_from={source}", "hydra.run.dir=new", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert dqn.load(tmp_path / "new").q.network.layers[0].weight.shape == (1, 4, 9)


class Reports(Counter):
    """Every fourth episode succeeds, and only those say so."""

    episodes = 0

    def step(self, action):
        *rest, _ = super().step(action)
        self.episodes += self.t == 2
        success = {"is_success": np.True_} if self.episodes % 4 == 0 else {}
        return *rest, {"distance": 10.0 * self.t, "name": "text", **success}


@pytest.mark.parametrize("num_workers", [0, 1])
def test_info_values_reach_tensorboard_and_the_result(brief, num_workers):
    options = {"eval": {"episodes": 8, "num_envs": 2, "times": 1}, "log_every_steps": 160}
    run = brief(partial(Reports, (1, 1)), log_info=["distance"], num_workers=num_workers, **options)
    result, logged = (
        json.loads((run.folder / "seed-0/result.json").read_text()),
        scalars(run.folder),
    )
    assert (result["eval_is_success_mean"], result["eval_distance_mean"]) == (0.25, 20)
    for kind in ("episode", "eval"):
        assert {x for _, x in logged[f"{kind}/is_success"]} == {0.25}
        assert {x for _, x in logged[f"{kind}/distance"]} == {20}


def test_an_info_key_that_gives_no_number_is_not_passed_over(brief):
    with pytest.raises(UserError, match=r"info\['name'\] is 'text', not a number"):
        brief(partial(Reports, (1, 1)), log_info=["name"])
    with pytest.warns(
        UserWarning, match=r"no episode ended with a number under info\['distanse'\]"
    ):
        brief(partial(Reports, (1, 1)), log_info=["distanse"])
