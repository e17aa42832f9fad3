# @package _global_
# Dabney et al. 2018, "Distributional reinforcement learning with quantile regression".
defaults:
  - vanilla
  - _self_

loss: huber
network:
  head: quantile
