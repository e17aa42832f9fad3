# @package _global_
# van Hasselt et al. 2016, "Deep reinforcement learning with double Q-learning".
defaults:
  - vanilla
  - _self_

target_rule: double
