# @package _global_
# Bellemare et al. 2017, "A distributional perspective on reinforcement learning".
defaults:
  - vanilla
  - _self_

network:
  head: categorical
