# @package _global_
# Dabney et al. 2018, "Implicit quantile networks for distributional reinforcement learning".
defaults:
  - vanilla
  - _self_

loss: huber
network:
  head: implicit
  quantiles: 8
