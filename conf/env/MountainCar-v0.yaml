# @package _global_
# Only a long run of one action climbs the hill, so random actions are held.
steps: 120_000
steps_per_update: 16
n_step: 10
exploration:
  rule: extended
lr:
  start: 1e-2
epsilon:
  decay_fraction: 0.05
network:
  activation: silu
  layer_norm: false
replay:
  capacity: 30_000
target_sync:
  period_updates: 35
eval:
  times: 4
  curve_episodes: 3
  num_envs: 50
