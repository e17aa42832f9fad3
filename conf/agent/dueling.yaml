# @package _global_
# Wang et al. 2016, "Dueling network architectures for deep reinforcement learning".
defaults:
  - double
  - _self_

network:
  dueling: true
