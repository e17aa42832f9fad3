from functools import partial

import gymnasium as gym
import pytest
import torch
from helpers import make_agent, play, sample
from torch import nn

from dqn.common.names import name_of

cartpole = partial(gym.make, "CartPole-v1")


def flat(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


@pytest.mark.parametrize("num_envs", [1, 4])
def test_the_period_is_the_same_whatever_the_environments_and_across_a_reload(num_envs):
    options = {"num_envs": num_envs, "steps_per_update": 3, "learning_starts": 0}
    options["target_sync.period_updates"] = 7
    agent, source = make_agent(cartpole, **options)
    synced = []
    while agent.steps < 96:
        if agent.steps == 32:
            state = agent.state_dict()
            agent, source = make_agent(cartpole, **options)
            agent.load_state_dict(state)
        play(agent, source, 1)
        agent.steps += num_envs
        for _ in range(agent.updates_due()):
            before = flat(agent.networks.target)
            agent.update()
            after = flat(agent.networks.target)
            if not torch.equal(before, after):
                assert torch.equal(after, flat(agent.q.network))
                synced.append(agent.learner.updates)
    assert agent.learner.updates == 32
    assert synced == [7, 14, 21, 28]


def test_polyak_moves_the_target_by_tau():
    agent, source = make_agent(cartpole, target_sync={"mode": "polyak", "tau": 0.25})
    play(agent, source, 10)
    before = flat(agent.networks.target)
    agent.update()
    expected = 0.75 * before + 0.25 * flat(agent.q.network)
    assert not torch.equal(before, expected)
    torch.testing.assert_close(flat(agent.networks.target), expected)


def test_without_a_target_network_the_targets_come_from_the_online_one():
    agent, _ = make_agent(cartpole, target_sync={"enabled": False})
    assert agent.networks.target is agent.q.network


def stateful_torso(shape):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.5))


def test_the_target_gets_the_buffers_and_all_but_the_gradient_pass_are_in_eval_mode():
    options = {"network.torso": name_of(stateful_torso), "target_sync.period_updates": 3}
    agent, source = make_agent(cartpole, num_seeds=2, **options)
    play(agent, source, 10)
    for _ in range(3):
        agent.update()
        play(agent, source, 1)
    online, target = agent.q.network, agent.networks.target
    for seed in range(2):
        norms = [network.torsos[0].copies[seed][1] for network in (online, target)]
        assert [norm.num_batches_tracked for norm in norms] == [3, 3]
        assert norms[0].running_mean.abs().sum() > 0
        assert torch.equal(norms[0].running_mean, norms[1].running_mean)
    inputs = agent.q.encoder(sample(agent).observation)
    assert torch.equal(online(inputs).q, target(inputs).q)  # Dropout would tell them apart.
