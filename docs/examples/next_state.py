"""An auxiliary loss: predict the next observation from the Q-network's features.

Ota et al. 2020, "Can increasing input dimensionality improve deep reinforcement learning?". Rewards
say little about the world, and each step says a lot. Features from which a linear model can tell
the next observation have to describe the state.

The paper trains its features by this loss alone. Here they are the Q-network's last hidden layer,
and learn from the TD error too. The model has one linear map for each action, and predicts the
change in the observation.
"""

from torch import nn

import dqn


class Dynamics(nn.Module):
    def __init__(self, nets):
        super().__init__()
        (self.size,) = nets.observation_shape
        self.linear = nn.Linear(nets.num_features, nets.num_actions * self.size)

    def forward(self, features, action):
        changes = self.linear(features).unflatten(1, (-1, self.size))
        return changes.gather(1, action[:, None, None].expand(-1, 1, self.size))[:, 0]


def next_state_loss(nets, batch):
    change = batch.next_observation - batch.observation
    predicted = nets.extra["dynamics"](batch.estimate.features, batch.action)
    goes_on = batch.discount > 0  # A terminal step has no next state to predict.
    error = (predicted - change).square().mean(-1) * goes_on
    error_of_no_change = change.square().mean(-1) * goes_on
    return error, {"next_state_error": error, "next_state_change": error_of_no_change}


SETTINGS = {
    "extra_networks": {"dynamics": {"_target_": Dynamics, "optimizer": {"lr_factor": 0.1}}},
    "losses": {"next_state": {"_target_": next_state_loss, "weight": 1.0}},
    "n_step": 1,  # so that next_observation is the one that the action led to
    "target_sync.period_updates": 10,  # One-step targets carry values back slowly.
}

if __name__ == "__main__":
    dqn.fit("CartPole-v1", **SETTINGS)
