# @package _global_
# The four epsilon schedules, on one time scale, from a high and from a low start.
defaults:
  - override /basis: plain  # so that epsilon alone decides how it explores

num_seeds: 10
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      epsilon.schedule: glie,linear,exponential,constant
      epsilon.start: 1.0,0.1
