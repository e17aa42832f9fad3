# @package _global_
network:
  head: scalar
