# @package _global_
# A search with Optuna for the settings with the best interquartile mean over each trial's seeds.
defaults:
  - override /hydra/sweeper: search

seed: 1000  # Report on other seeds than those that chose the settings.
num_seeds: 4
eval:
  episodes: 20
  times: 1
  curve_episodes: 4  # for a pruned trial's score
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      lr.start: tag(log, interval(1e-4, 3e-2))
      epsilon.decay_fraction: tag(log, interval(0.01, 0.5))
      target_sync.period_updates: tag(log, int(interval(2, 500)))
      n_step: choice(1, 3, 5, 10)
      batch_size: choice(32, 64, 128, 256)
      gamma: choice(0.98, 0.99, 0.995, 0.997)
