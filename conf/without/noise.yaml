# @package _global_
exploration:
  rule: epsilon_greedy
