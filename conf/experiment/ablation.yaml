# @package _global_
# DQN with and without its replay and its target network (Mnih et al. 2015, Extended Data Table 3).
defaults:
  - override /agent: vanilla

num_seeds: 10
allow_divergence: true  # It is what the two safeguards are there to prevent.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      replay.enabled: true,false
      target_sync.enabled: true,false
