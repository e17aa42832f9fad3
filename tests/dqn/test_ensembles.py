"""Ensembles with randomised priors."""

import numpy as np
import pytest
import torch
from helpers import make_agent, play, sample
from memory_envs import Lock, Noise
from toy_envs import Mdp

import dqn
from dqn.batch import ForEachMember
from dqn.export import export
from dqn.networks.layers import Dense, Lookup
from dqn.tensors.rng import Rng


def test_each_member_follows_its_own_target_on_its_own_share():
    settings = {"network.members": 3, "replay.member_share": 0.5, "batch_size": 400, "n_step": 1}
    agent, source = make_agent(Noise, **settings, target_rule="max", num_envs=4)
    play(agent, source, 10)
    nets, batch = agent.networks.nets, agent.learner.sampler.for_the_loss(sample(agent))
    plain = source.replay.batch(batch.index[:, :400])
    now, then = (
        agent.q.of_each_member(x).view(3, 400, 3)
        for x in (plain.observation, plain.next_observation)
    )
    target = plain.reward + plain.discount * then.where(plain.next_mask, -torch.inf).amax(-1)
    error = target - now[:, torch.arange(400), plain.action[0]]
    weight = batch.weight.view(3, 400)
    loss, _ = agent.learner.loss(nets.scaled(batch))
    torch.testing.assert_close(loss.view(3, 400), (weight * error**2).float())
    shares = {
        (x, *mask) for x, mask in zip(plain.index[0].tolist(), weight.T.tolist(), strict=True)
    }
    assert len(shares) == 40  # A step has the same members each time that it is drawn.
    assert 0.3 < weight.mean() < 0.7
    torch.testing.assert_close(agent.q(plain.observation)[0], now.mean(0))


def test_a_members_loss_reaches_only_its_own_layers_and_no_prior():
    agent, _ = make_agent(Noise, network={"members": 3})
    network = agent.networks.online
    q = network(ForEachMember(torch.ones(1, 5, 3))).q.view(3, 5, 3)
    for slope in torch.autograd.grad(q[1].sum(), list(network.layers.parameters())):
        assert slope[0].flatten(1).any(1).tolist() == [False, True, False]
    assert not any(x.requires_grad for x in network.prior.parameters())
    before = q.detach()
    network.rescale(torch.tensor([3.0]))
    torch.testing.assert_close(
        network(ForEachMember(torch.ones(1, 5, 3))).q[0], 3 * before.view(15, 3)
    )


def test_an_environment_follows_one_member_for_each_episode():
    agent, source = make_agent(Mdp, num_envs=3, network={"members": 4})
    agent.is_pretrained = True
    table = agent.q.of_each_member(torch.arange(4)[None]).view(4, 4, 2).numpy()
    episodes = [[set()] for _ in range(3)]
    for _ in range(200):
        agent.count(step := source.collect(agent.act))
        for env, state in enumerate(step.observation[0]):
            episodes[env][-1].add(np.abs(table[:, state] - step.choice.q[0, env]).sum(1).argmin())
            episodes[env] += [set()] * (env in step.outcome.ended)
    for members in episodes:
        assert {len(x) for x in members[:-1]} == {1}
        assert set().union(*members) == {0, 1, 2, 3}


class Histogram(dqn.Head):
    width = 3

    def q_values(self, outputs):
        return outputs.softmax(-1)[..., 0]


class OwnLayer(dqn.Head):
    def output_layer(self, features, actions):
        return torch.nn.Linear(features, actions)


@pytest.mark.parametrize(("head", "reason"), [(Histogram, "prior_scale=0"), (OwnLayer, "second")])
def test_a_head_that_would_make_the_members_alike_is_refused(brief, head, reason):
    with pytest.raises(dqn.UserError, match=reason):
        brief(network={"members": 2, "head": head, "hidden": [8]})


def test_a_lookup_is_a_dense_layer_on_one_hot_inputs():
    dense, lookup = (kind(5, 3, Rng([0, 1], "weights")) for kind in (Dense, Lookup))
    places = torch.tensor([[[0, 3], [1, 4]], [[2, 3], [0, 4]]])
    torch.testing.assert_close(lookup(places), dense(torch.zeros(2, 2, 5).scatter(-1, places, 1)))


@pytest.mark.parametrize(("agent", "score"), [("bootstrapped", 1), ("default", 0)])
def test_it_opens_a_lock_that_dithering_does_not(fit, agent, score):
    # Random play opens it once in 16,384 episodes, and these are 500.
    settings = {"steps": 7000, "steps_per_update": 8, "eval": {"times": 1, "episodes": 1}}
    if agent == "default":
        settings |= {"read_as": "symbols", "steps_per_update": 32}
    assert fit(Lock, agent=agent, **settings).scores == {0: score}


def test_onnx_gives_the_whole_ensembles_values(brief):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = brief(Mdp, steps=100, network={"members": 3})
    [path], states = export(run.folder), np.arange(3)
    q, _ = onnxruntime.InferenceSession(path).run(None, {"observation": states})
    np.testing.assert_allclose(q, run.policy().q_values(states), atol=1e-5)
