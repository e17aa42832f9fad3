# @package _global_
# Mnih et al. 2015, "Human-level control through deep reinforcement learning", with the settings of
# its Extended Data Table 1. They are for Atari, and for the paper's steps=5e7.
num_envs: 1
steps_per_update: 4
learning_starts: 50_000
batch_size: 32
gamma: 0.99
n_step: 1
cut_at_exploration: false
target_rule: max
loss: huber
mixed_precision: false
lr:
  schedule: constant
  start: 2.5e-4
epsilon:
  schedule: linear
  start: 1.0
  end: 0.1
  decay_steps: 1_000_000
network:
  hidden: [512]
  activation: relu
  layer_norm: false
  dueling: false
  head: scalar
  background: null
normalize:
  observations: false
  rewards: false
  clip_rewards: true
optimizer:
  name: rmsprop
  eps: 9.765625e-6  # 0.01 / 32^2: the paper sums the batch's gradients, and we take their mean.
  max_grad_norm: null
replay:
  capacity: 1_000_000
  sampler: uniform
target_sync:
  mode: periodic
  period_updates: 10_000
exploration:
  rule: epsilon_greedy
eval:
  epsilon: 0.05
