# @package _global_
# One smooth layer without layer norm: with more freedom, one seed in ten drifts off the track.
steps: 40_000
num_envs: 20
steps_per_update: 20
gamma: 0.997
n_step: 6
cut_at_exploration: false
exploration:
  rule: epsilon_greedy
lr:
  start: 4e-2
epsilon:
  decay_fraction: 0.3
network:
  activation: silu
  hidden: [64]
  layer_norm: false
replay:
  capacity: 20_000
target_sync:
  period_updates: 25
eval:
  times: 4
  curve_episodes: 3
  num_envs: 100
