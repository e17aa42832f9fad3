# @package _global_
steps: 32000
n_step: 5
batch_size: 64
lr:
  start: 3e-3
epsilon:
  decay_fraction: 0.25
target_sync:
  period_updates: 100
