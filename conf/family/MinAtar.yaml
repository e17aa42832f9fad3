# @package _global_
# Every MinAtar game. Asterix needs the short returns, and Breakout a mild Munchausen bonus.
steps: 1_000_000
num_envs: 32
steps_per_update: 16
learning_starts: 5_000
batch_size: 64
n_step: 3
cut_at_exploration: false
target_rule: munchausen
munchausen:
  alpha: 0.6
lr:
  start: 2e-3
epsilon:
  decay_fraction: 0.02
exploration:
  rule: epsilon_greedy
network:
  hidden: [128]
  activation: relu
  dueling: true
target_sync:
  period_updates: 50
