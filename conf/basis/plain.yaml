# @package _global_
# What the papers' agents share in place of the default agent's tuning. A preset wins over it.
steps_per_update: 16
n_step: 3
epsilon:
  decay_fraction: 0.1
exploration:
  rule: epsilon_greedy
network:
  activation: silu
optimizer:
  lasso: 0
lr:
  start_for_grids: 5e-4
