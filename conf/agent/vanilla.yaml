# @package _global_
# Mnih et al. 2015, "Human-level control through deep reinforcement learning".
# Observations and rewards are still scaled to a handy size, as the paper scales its own.
defaults:
  - override /budget: ${env}

n_step: 1
cut_at_exploration: false
target_rule: max
network:
  layer_norm: false
  dueling: false
  head: scalar
replay:
  sampler: uniform
target_sync:
  mode: periodic
exploration:
  rule: epsilon_greedy
