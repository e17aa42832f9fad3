# @package _global_
steps: 72_000
n_step: 5
cut_at_exploration: false
lr:
  start: 1e-2
network:
  layer_norm: false
eval:
  times: 4
  curve_episodes: 3
  num_envs: 50
