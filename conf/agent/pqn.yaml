# @package _global_
# Gallici et al. 2025, "Simplifying deep temporal difference learning". One setting for all tasks,
# so it overrides what the presets tune. Add network.core=linear for its recurrent form.
steps: 500_000
num_envs: 32
batch_size: 128
steps_per_update: 32  # four epochs
learning_starts: 0
gamma: 0.99
n_step: 1
cut_at_exploration: false
target_rule: max
rollout:
  steps: 32
  trace_decay: 0.8
lr:
  schedule: linear
  start: 1.5e-3
epsilon:
  schedule: linear
  start: 1.0
  end: 0.1
  decay_fraction: 0.3
exploration:
  rule: epsilon_greedy
network:
  hidden: [64, 64]
  activation: relu
  layer_norm: true
  dueling: false
optimizer:
  name: radam
  lasso: 0
target_sync:
  enabled: false
