"""One seed of Stable-Baselines3's DQN with RL Zoo's CartPole settings. Prints the final score."""

import sys

from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

seed = int(sys.argv[1])
model = DQN(
    "MlpPolicy",
    "CartPole-v1",
    learning_rate=2.3e-3,
    batch_size=64,
    buffer_size=100_000,
    learning_starts=1000,
    gamma=0.99,
    target_update_interval=10,
    train_freq=256,
    gradient_steps=128,
    exploration_fraction=0.16,
    exploration_final_eps=0.04,
    policy_kwargs={"net_arch": [256, 256]},
    seed=seed,
    device="cpu",
).learn(50_000)
# Side by side, as ours are, so that scoring costs the peer no more than it must.
envs = make_vec_env("CartPole-v1", n_envs=50, seed=10_000 + 50 * seed)
print(evaluate_policy(model, envs, n_eval_episodes=100)[0])
