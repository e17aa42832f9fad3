# @package _global_
# For a task whose observations do not tell the whole state. One setting for all tasks, so it
# overrides what the presets tune.
read_as: symbols
steps: 300_000
num_envs: 32
steps_per_update: 64
learning_starts: 4_000
batch_size: 256
gamma: 0.96
n_step: 3
cut_at_exploration: false
target_rule: double
lr:
  start: 3e-3
epsilon:
  schedule: constant
  start: 0.7
exploration:  # Some environments keep trying what might reveal a clue, and others play well.
  rule: ladder
network:
  core: linear
  hidden: [64, 64]
  activation: silu
  layer_norm: false
  dueling: true
replay:
  capacity: 100_000
  sequence_length: 64
target_sync:
  period_updates: 25
