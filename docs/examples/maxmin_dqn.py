"""Maxmin DQN: act on, and bootstrap from, the lowest of several networks' Q-values.

Lan et al. 2020, "Maxmin Q-learning: controlling the estimation bias of Q-learning". The maximum
over actions of noisy values is too high. The minimum over networks pulls it down, and the more so
the more networks there are.

The paper draws a batch for each network that it updates. Here one batch is dealt out at random
among them all, and the targets are n-step.
"""

import torch
from torch import nn

import dqn


class SeparateNetworks(nn.ModuleList):
    def forward(self, observation):
        return torch.stack([network(observation) for network in self], -1).flatten(1)


def mlp(inputs, outputs):
    hidden = [nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


class Maxmin(dqn.Head):
    def __init__(self, networks=2):
        super().__init__()
        self.width = networks

    def output_layer(self, features, actions):
        return SeparateNetworks(mlp(features, actions) for _ in range(self.width))

    def q_values(self, outputs):
        return outputs.amin(-1)

    def loss(self, outputs, target, error_loss, rng):
        chosen = rng.integers(self.width, len(outputs), 1)
        return error_loss(target - outputs.gather(1, chosen)[:, 0])


SETTINGS = {
    "network.head": Maxmin,
    "network.hidden": [],  # The networks share no layer: each reads the observation itself.
    "target_rule": "max",
    "lr.start": 5e-3,
}

if __name__ == "__main__":
    dqn.fit("CartPole-v1", **SETTINGS)
