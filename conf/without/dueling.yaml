# @package _global_
network:
  dueling: false
