# @package _global_
# bsuite's deep_sea and deep_sea_stochastic. The grid is one-hot, and no picture.
env:
  preprocessing: [dqn.envs.bsuite.CellIndex]
