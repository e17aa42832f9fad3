# @package _global_
# Kapturowski et al. 2019, "Recurrent experience replay in distributed reinforcement learning": its
# learner and its ladder of epsilons, on one machine. The paper's network is network.core_width=512
# and network.hidden=[512,512], and its batch is 64 sequences.
defaults:
  - override /basis: plain

steps_per_update: 128
batch_size: 640  # 8 sequences
gamma: 0.997
n_step: 5
cut_at_exploration: false
target_rule: double
loss: squared
epsilon:
  schedule: constant
  start: 0.4
exploration:
  rule: ladder
  kwargs: {exponent: 7}
network:
  core: lstm
  dueling: true
  head: rescaled
normalize:
  rewards: false
  clip_rewards: false
replay:
  sampler: prioritized
  alpha: 0.9
  beta: 0.6
  sequence_length: 80
  burn_in: 40
