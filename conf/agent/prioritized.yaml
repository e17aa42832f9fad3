# @package _global_
# Schaul et al. 2016, "Prioritized experience replay", the proportional variant.
defaults:
  - double
  - _self_

replay:
  sampler: prioritized
  alpha: 0.6
  beta: 0.4
