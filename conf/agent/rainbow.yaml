# @package _global_
# Hessel et al. 2018, "Rainbow: combining improvements in deep reinforcement learning".
defaults:
  - dueling
  - _self_

n_step: 3
network:
  head: categorical
replay:
  sampler: prioritized
exploration:
  rule: noisy
