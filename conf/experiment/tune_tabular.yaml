# @package _global_
# What experiment=tune means to tabular.train: how fast the step size and epsilon should decay.
defaults:
  - override /hydra/sweeper: search

seed: 1000  # Report on other seeds than those that chose the settings.
num_seeds: 4
plot: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      step_size.decay_visits: tag(log, interval(1, 1000))
      epsilon.decay_visits: tag(log, interval(1, 10000))
