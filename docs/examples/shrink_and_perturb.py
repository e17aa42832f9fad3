"""Periodic resets by shrink and perturb: forget some of the weights, and keep the replay.

Ash and Adams 2020, "On warm-starting neural network training", as D'Oro et al. 2023 use it in
"Sample-efficient reinforcement learning by breaking the replay ratio barrier". A network that has
long been trained learns new things badly. So every so often its last layer starts again, and the
earlier layers move part of the way to new random weights.

D'Oro et al. shrink a convolutional encoder, and reset all that follows it. Here the hidden layers
stand for the encoder. There is no reset in the run's second half, so the last one can be made good.
"""

import torch

import dqn


class ShrinkAndPerturb(dqn.Callback):
    def __init__(self, period=400, keep=0.8):
        self.period, self.keep = period, keep

    def on_update(self, run, metrics):
        if run.updates % self.period == 0 and run.steps < run.total_steps / 2:
            self.reset(run)

    @torch.no_grad()
    def reset(self, run):
        online = run.nets.online
        for layer, new in zip(online.layers, run.new_network().layers, strict=True):
            keep = 0 if layer is online.layers[-1] else self.keep
            for parameter, random in zip(layer.parameters(), new.parameters(), strict=True):
                parameter.copy_(keep * parameter + (1 - keep) * random)
                run.reset_optimizer(parameter)
        run.nets.target.load_state_dict(online.state_dict())


SETTINGS = {"callbacks": [ShrinkAndPerturb]}

if __name__ == "__main__":
    dqn.fit("CartPole-v1", **SETTINGS)
