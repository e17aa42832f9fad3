# @package _global_
steps: 280_000
gamma: 0.995
n_step: 10
epsilon:
  decay_fraction: 0.03
network:
  layer_norm: false
  dueling: true
eval:
  times: 4
  curve_episodes: 3
  num_envs: 50
