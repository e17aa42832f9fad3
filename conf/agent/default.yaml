# @package _global_
# The defaults of dqn/config.py, as the environment's preset leaves them: double targets, n-step
# returns, layer norm, and observations and rewards scaled to their running size.
