# @package _global_
# Vieillard et al. 2020, "Munchausen reinforcement learning".
defaults:
  - vanilla
  - _self_

target_rule: munchausen
munchausen:
  alpha: 0.9
