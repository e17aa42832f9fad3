# @package _global_
# The defaults of dqn/config.py, as they are.
