# @package _global_
n_step: 5
cut_at_exploration: false
epsilon:
  decay_fraction: 0.03
