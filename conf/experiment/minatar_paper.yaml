# @package _global_
# DQN as in Young and Tian 2019, "MinAtar". Use with env=MinAtar/Breakout-v0 or another game.
defaults:
  - override /agent: vanilla

num_envs: 1
steps_per_update: 1
learning_starts: 5_000
batch_size: 32
loss: huber
mixed_precision: false
lr:
  schedule: constant
  start: 2.5e-4
epsilon:
  schedule: linear
  end: 0.1
  decay_steps: 100_000
normalize:
  rewards: false
optimizer:
  name: rmsprop
  eps: 0.01
  kwargs: {eps_inside_root: false}  # The paper trains with PyTorch's RMSprop.
  max_grad_norm: null
replay:
  capacity: 100_000
target_sync:
  period_updates: 1_000
