"""HL-Gauss: learn Q-values by classification.

Farebrother et al. 2024, "Stop regressing: training value functions via classification for scalable
deep RL". The network gives a histogram for each action, whose mean is the Q-value. The Bellman
target is blurred by a Gaussian into a histogram too, and the loss is their cross-entropy.

Unlike the paper's DQN, the default agent has double and n-step targets.
"""

import math

import torch

import dqn


class HLGauss(dqn.Head):
    def __init__(self, low, high, bins=51, sigma_in_bins=0.75):
        super().__init__()
        self.width, self.low, self.high = bins, low, high
        self.sigma = sigma_in_bins * (high - low) / bins
        edges = torch.linspace(low, high, bins + 1)
        self.register_buffer("edges", edges)
        self.register_buffer("centres", (edges[:-1] + edges[1:]) / 2)

    def q_values(self, outputs):
        return (outputs.softmax(-1) * self.centres).sum(-1)

    def histogram(self, value):
        """The share of a Gaussian around each value that falls in each bin."""
        distance = self.edges - value.clamp(self.low, self.high)[:, None]
        below = torch.erf(distance / (math.sqrt(2) * self.sigma))
        return (below[:, 1:] - below[:, :-1]) / (below[:, -1:] - below[:, :1])

    def loss(self, outputs, target, error_loss, rng):
        return -(self.histogram(target) * outputs.log_softmax(-1)).sum(-1)


SETTINGS = {
    # CartPole's values lie between 0 and 1 / (1 - gamma). The blur needs room on each side.
    "gamma": 0.99,
    "network.head": HLGauss,
    "network.head_kwargs": {"low": -10, "high": 110},
    "normalize.rewards": False,  # so that the bins are in the environment's units
}

if __name__ == "__main__":
    dqn.fit("CartPole-v1", **SETTINGS)
