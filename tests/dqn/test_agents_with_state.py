"""The recurrent, bootstrapped and rollout agents, with seeds, resuming, capture and other parts."""

import pytest
import torch
from helpers import curves, make_agent, mixed, sample, weights
from memory_envs import Noise
from toy_envs import Mdp

import dqn
from dqn import UserError


def newest(replay, batch_size, rng):
    return rng.choice(replay.newest(50), batch_size)


def small_features(nets, batch):
    return nets.online(batch.observation).features.square().mean(-1)


def core(name, **network):
    return {"network": {"core": name, "core_width": 32, **network}, "replay.sequence_length": 4}


ROLLOUTS = {"rollout.steps": 7, "n_step": 1, "target_rule": "max", "learning_starts": 0}
PRIORITIES = {"replay.sampler": "prioritized"}
CASES = {
    "linear": (Noise, {**core("linear", head="categorical"), "exploration.rule": "noisy"}),
    "lstm": (
        Noise,
        {**core("lstm", head="rescaled"), **PRIORITIES, "replay.burn_in": 2}
        | {"normalize.rewards": False, "exploration.rule": "ladder", "replay.capacity": 200},
    ),
    "images": (mixed, {**core("gru", head="implicit", hidden=[32]), "target_rule": "munchausen"}),
    "own parts": (
        Noise,
        {**core("linear"), "replay.sampler": newest, "losses": {"small": small_features}},
    ),
    "table": (Mdp, {"network": {"members": 3}, **PRIORITIES, "replay.member_share": 0.5}),
    "members": (
        mixed,
        {"network": {"members": 3, "head": "implicit"}, "losses": {"small": small_features}},
    ),
    "rollouts": (Noise, {**ROLLOUTS, "target_sync.enabled": False}),
    "recurrent rollouts": (Noise, {**ROLLOUTS, **core("linear", head="quantile")}),
}


@pytest.mark.parametrize("case", CASES)
def test_seeds_are_independent_and_resume_exactly(brief, crashed, case):
    env, settings = CASES[case]
    settings = {**settings, "steps": 720, "steps_per_update": 16, "num_seeds": 2}
    whole = brief(env, **settings, seed=1)
    folder = crashed(env, **settings)
    resumed = dqn.fit(resume=folder, quiet=True)
    assert torch.equal(weights(resumed.folder, 1), weights(whole.folder, 1))
    assert curves(resumed.folder, 1) == curves(whole.folder, 1)
    assert not torch.equal(weights(resumed.folder, 0), weights(resumed.folder, 1))
    assert resumed.policy(1).state_size == whole.policy(1).state_size


@pytest.mark.parametrize("settings", [core("gru"), {"network": {"members": 3}}])
def test_a_term_can_read_each_rows_plain_observation(brief, settings):
    def term(nets, batch):
        observation = batch.unwrapped().observation
        assert observation.shape == (len(batch.action), *nets.observation_shape)
        assert torch.equal(observation.argmax(-1), batch.fields["state"])
        return batch.observation.mean(-1)

    with pytest.raises(AttributeError) as error:
        fields = {"state": lambda step: step.observation}
        brief(Mdp, **settings, losses={"own": term}, replay={"fields": fields})
    assert "batch.unwrapped()" in error.value.__notes__[0]


def test_a_transform_keeps_a_history_and_gets_an_ensembles_batch_plain(brief):
    def transform(nets, batch):
        return batch._replace(observation=-batch.unwrapped().observation)

    brief(steps=100, transforms=[transform], network={"members": 3})
    with pytest.raises(UserError, match="would have no memory"):
        brief(transforms=[transform], **core("gru"))


def test_without_a_replay_sequences_hold_only_the_newest_steps():
    settings = {**core("gru"), "replay.enabled": False, "n_step": 1, "steps_per_update": 1}
    agent, source = make_agent(Noise, **settings, num_envs=1)
    for _ in range(10):
        agent.count(source.collect(agent.act))
    assert sample(agent).index.tolist() == [[6, 7, 8, 9]]


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.filterwarnings("error::dqn.capture.NotCaptured")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("case", ["lstm", "table", "recurrent rollouts"])
def test_captured_learning_matches_plain_learning(case, device):
    def learned(capture):
        make, settings = CASES[case]
        settings = {**settings, "optimizer.eps": 1e-3, "lr.start": 1e-3, "batch_size": 16}
        agent, source = make_agent(make, device, num_seeds=2, capture=capture, **settings)
        for _ in range(3):
            for _ in range(7):
                agent.count(step := source.collect(agent.act))
            for _ in range(3):
                agent.update()
        return agent.q.state_dict(), agent.metrics, step.choice.q

    torch.testing.assert_close(learned(True), learned(False), rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"network": {"core": "gru", "members": 2}}, "cannot have a network.core"),
        ({"network": {"core": "rnn"}}, "network.core"),
        ({"network": {"core": "gru"}}, "multiple of replay.sequence_length"),
        ({"network": {"head": "rescaled"}}, "normalize.rewards=false"),
        ({"network": {"head": "categorical", "members": 2}}, "prior_scale=0"),
    ],
)
def test_a_senseless_combination_is_refused_with_the_reason(brief, settings, reason):
    with pytest.raises(UserError, match=reason):
        brief(**settings)
