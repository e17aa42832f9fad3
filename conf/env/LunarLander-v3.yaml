# @package _global_
# Layer norm stays on: without it, Q can run away late in a run, and take a good policy with it.
steps: 280_000
steps_per_update: 16
gamma: 0.995
n_step: 10
epsilon:
  decay_fraction: 0.03
exploration:
  rule: epsilon_greedy
network:
  activation: silu
  dueling: true
eval:
  times: 4
  curve_episodes: 3
  num_envs: 50
