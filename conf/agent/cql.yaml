# @package _global_
# Kumar et al. 2020, "Conservative Q-learning for offline reinforcement learning". Needs dataset=.
defaults:
  - override /basis: plain

cql_weight: 1.0
n_step: 1  # Longer returns would be those of whichever policy made the data.
