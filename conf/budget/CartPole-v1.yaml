# @package _global_
# For the papers' agents: one-step targets need many more updates than the preset, and gentler ones.
# With half the steps for the same updates, one seed of plain DQN in eight overestimates and fails.
steps: 200_000
steps_per_update: 10
batch_size: 64
gamma: 0.99
lr:
  start: 3e-3
epsilon:
  decay_fraction: 0.02
network:
  hidden: [64, 64]
  quantiles: 16
target_sync:
  period_updates: 100
