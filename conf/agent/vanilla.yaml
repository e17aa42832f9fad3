# @package _global_
# The algorithm of Mnih et al. 2015, with this project's loss, optimiser, network and scaling, so that
# it suits any task. agent=nature is that paper's own recipe.
defaults:
  - override /basis: plain
  - override /budget: ${env}

n_step: 1
cut_at_exploration: false
target_rule: max
network:
  layer_norm: false
  dueling: false
  head: scalar
replay:
  sampler: uniform
target_sync:
  mode: periodic
exploration:
  rule: epsilon_greedy
