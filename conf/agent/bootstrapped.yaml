# @package _global_
# Osband et al. 2018, "Randomized prior functions for deep reinforcement learning". One setting for
# all tasks, so it overrides what the presets tune.
read_as: symbols
steps: 100_000
num_envs: 16
steps_per_update: 8
batch_size: 128
gamma: 0.99
n_step: 1  # A longer return would follow another member's actions.
target_rule: max
lr:
  start: 1e-2
epsilon:
  schedule: constant
  start: 0
exploration:
  rule: epsilon_greedy
network:
  members: 10
  prior_scale: 1
  hidden: [64, 32]
  activation: silu
  layer_norm: false
  dueling: false
normalize:
  rewards: false  # The small costs on the way tell nothing of the size of a reward not yet found.
replay:
  capacity: 1_000_000
  # A new step must be learned from at once, or its member keeps going back to it.
  sampler: prioritized
  alpha: 1
  beta: 0
target_sync:
  period_updates: 4
