# @package _global_
steps: 72_000
steps_per_update: 16
n_step: 5
cut_at_exploration: false
lr:
  start: 1e-2
epsilon:
  decay_fraction: 0.1
exploration:
  rule: epsilon_greedy
network:
  activation: silu
  layer_norm: false
eval:
  times: 4
  curve_episodes: 3
  num_envs: 50
