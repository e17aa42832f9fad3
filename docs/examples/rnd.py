"""Random network distillation: reward the agent for reaching states that are new to it.

Burda et al. 2019, "Exploration by random network distillation". A predictor learns to copy a fixed
random network on the states seen so far. Where it still errs, the state is new, and earns a bonus.

The paper uses PPO, with a second value head for a bonus that it scales by its running size. Here
the bonus is added to the reward of each sampled step, and fades as the predictor learns.
"""

import gymnasium as gym
from torch import nn

import dqn


class Lock(gym.Env):
    """One action moves on, and the other goes back to the start. Only the far end pays."""

    observation_space, action_space = gym.spaces.Discrete(21), gym.spaces.Discrete(2)
    CODE = "01101001100101101001"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.steps = 0
        return self.position, {}

    def step(self, action):
        self.position = self.position + 1 if action == int(self.CODE[self.position]) else 0
        self.steps += 1
        is_open = self.position == len(self.CODE)
        return self.position, float(is_open), is_open, self.steps == 40, {}


def embedding(nets):
    return nn.Sequential(nn.Linear(*nets.observation_shape, 64), nn.ReLU(), nn.Linear(64, 16))


def prediction_error(nets, observation):
    return (nets.extra["predictor"](observation) - nets.extra["fixed"](observation)).square().sum(1)


def distil(nets, batch):
    return prediction_error(nets, batch.next_observation)


def add_bonus(nets, batch, size=10.0):
    bonus = prediction_error(nets, nets.scale(batch.next_observation))
    return batch._replace(reward=batch.reward + size * bonus)


def fixed_embedding(nets):
    return embedding(nets).requires_grad_(False)


ENV = Lock
SETTINGS = {
    "extra_networks.predictor": {"_target_": embedding, "optimizer": {"lr_factor": 0.1}},
    "extra_networks.fixed": fixed_embedding,
    "losses": {"distil": distil},
    "transforms": [add_bonus],
    **{"steps": 30_000, "n_step": 1, "gamma": 0.95, "target_sync.period_updates": 5},
}

if __name__ == "__main__":
    dqn.fit(ENV, **SETTINGS)
