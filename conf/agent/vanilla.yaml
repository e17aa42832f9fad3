# @package _global_
# Mnih et al. 2015, "Human-level control through deep reinforcement learning".
n_step: 1
target_rule: max
network:
  layer_norm: false
  dueling: false
  head: scalar
normalize:
  observations: false
  rewards: false
replay:
  sampler: uniform
target_sync:
  mode: periodic
exploration:
  rule: epsilon_greedy
