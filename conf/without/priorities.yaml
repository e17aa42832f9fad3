# @package _global_
replay:
  sampler: uniform
