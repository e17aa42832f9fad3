"""Hindsight experience replay: learn from a failure as if its outcome had been the goal.

Andrychowicz et al. 2017, "Hindsight experience replay", with the bit-flipping task of section 3.1
and the "future" strategy. Each step is stored with its real goal and four states that came later in
its episode. Each time that it is sampled, one of the five is its goal.

The paper goes up to 50 bits. Here there are 12, and an episode ends when it reaches its goal.
"""

import gymnasium as gym
import numpy as np
import torch

import dqn

BITS, GOALS, GAMMA = 12, 5, 0.8


class BitFlip(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2, BITS))  # the bits, and the goal
    action_space = gym.spaces.Discrete(BITS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.integers(2, size=(2, BITS)).astype(np.float32), 0
        return self.state.copy(), {}

    def step(self, action):
        self.state[0, action] = 1 - self.state[0, action]
        self.steps += 1
        won = self.state[0].tolist() == self.state[1].tolist()
        return self.state.copy(), won - 1.0, won, self.steps == BITS, {"is_success": won}


def real_goals(step):
    return step.observation[:, 1:].repeat(GOALS, axis=1)


def reached(step):
    return step.next_observation[:, 0]


class StoreFutureGoals(dqn.Callback):
    def on_episode(self, run, episode):
        fields, length = run.replay.fields, len(episode.index)
        later = run.rng.integers(np.arange(length)[:, None], length, (length, GOALS - 1))
        fields["goals"][episode.index, 1:] = fields["reached"][episode.index[later]]


def relabel(nets, batch):
    chosen = batch.rng.integers(GOALS, len(batch.action), 1, 1)
    goal = batch.fields["goals"].gather(1, chosen.expand(-1, 1, BITS))[:, 0]
    bits, next_bits = batch.observation[:, 0], batch.fields["reached"]
    now, following = torch.stack([bits, goal], 1), torch.stack([next_bits, goal], 1)
    missed = (next_bits - goal).abs().amax(1)  # 0 at the goal, and otherwise 1
    return batch._replace(
        observation=now, next_observation=following, reward=-missed, discount=GAMMA * missed
    )


ENV = BitFlip
SETTINGS = {
    "replay.fields": {"goals": real_goals, "reached": reached},
    "callbacks": [StoreFutureGoals],
    "transforms": [relabel],
    "n_step": 1,  # `relabel` works out the reward of one step.
    **{"gamma": GAMMA, "steps": 32_000, "steps_per_update": 8, "lr.start": 0.01},
    "read_as": "features",
}

if __name__ == "__main__":
    dqn.fit(ENV, **SETTINGS)
