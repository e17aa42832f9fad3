# @package _global_
target_rule: max
