"""Averaged DQN: bootstrap from the mean of the last few networks.

Anschel, Baram and Shimkin 2017, "Averaged-DQN: variance reduction and stabilization for deep
reinforcement learning". Each network has errors of its own. Their mean has less, so the target
varies less, and its maximum overestimates less.

The paper's final policy is the mean too. Here it is the newest network. The targets are n-step.
"""

import copy

import torch
from torch import nn

import dqn


def past_networks(nets, count=5):
    return nn.ModuleList(copy.deepcopy(nets.online) for _ in range(count)).requires_grad_(False)


class ReplaceOldest(dqn.Callback):
    def __init__(self, period=10):
        self.period = period

    def on_update(self, run, metrics):
        if run.updates % self.period == 0:
            past = run.nets.extra["past"]
            oldest = past[run.updates // self.period % len(past)]
            oldest.load_state_dict(run.nets.online.state_dict())


def averaged_td(nets, batch):
    with torch.no_grad():
        past = nets.extra["past"]
        mean_next = sum(network(batch.next_observation).q for network in past) / len(past)
        target = batch.reward + batch.discount * mean_next.amax(-1)
    error = target - batch.estimate.q.gather(1, batch.action[:, None])[:, 0]
    return error**2


SETTINGS = {
    "extra_networks": {"past": past_networks},
    "losses": {"td": averaged_td},
    "callbacks": [ReplaceOldest],
    "normalize.rewards": False,  # so that old and new networks have the same unit of value
}

if __name__ == "__main__":
    dqn.fit("CartPole-v1", **SETTINGS)
