# @package _global_
# Fortunato et al. 2018, "Noisy networks for exploration".
defaults:
  - vanilla
  - _self_

exploration:
  rule: noisy
