# @package _global_
# The whole agent.
