"""ReDo: give dormant neurons a new start.

Sokar et al. 2023, "The dormant neuron phenomenon in deep reinforcement learning". A neuron is
dormant when its mean activation is a small share of its layer's. Every so often, each such neuron
gets new incoming weights, and outgoing weights of zero, so that the Q-values hardly change.

The paper recycles convolutional layers too, and does so every 1,000 updates of much longer runs.
"""

from itertools import pairwise

import torch

import dqn


class ReDo(dqn.Callback):
    def __init__(self, period=250, threshold=0.1):
        self.period, self.threshold = period, threshold

    def on_update(self, run, metrics):
        if run.updates % self.period == 0 and run.steps < run.total_steps:
            self.recycle(run)

    @torch.no_grad()
    def recycle(self, run):
        x, masks = run.sample(256).observation, []
        layers = zip(pairwise(run.nets.online.layers), run.new_network().layers, strict=False)
        for (layer, following), new in layers:
            x = layer(x).relu()
            dormant = x.mean(0) <= self.threshold * x.mean()
            # A weight is [inputs, outputs], so a neuron is a column here and a row in the next.
            for name, parameter in layer.named_parameters():
                parameter[:, dormant] = new.get_parameter(name)[:, dormant]
                run.reset_optimizer(parameter, dormant)
            masks.append((following.weight, dormant))
        for outgoing, dormant in masks:  # last, so that no new weight undoes a zero
            outgoing[dormant] = 0
            run.reset_optimizer(outgoing, dormant[:, None])
        run.log("redo/dormant", torch.cat([dormant for _, dormant in masks]).float().mean())


SETTINGS = {
    "network": {"hidden": [64, 64], "activation": "relu", "layer_norm": False},
    "callbacks": [ReDo],
    "lr.start": 1e-2,
}

if __name__ == "__main__":
    dqn.fit("CartPole-v1", **SETTINGS)
