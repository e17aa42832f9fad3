# @package _global_
# The defaults of dqn/config.py, as the environment's preset leaves them: docs/default-agent.md
# gives the reason for each.
