# @package _global_
# For the papers' agents: one-step targets need more updates than the preset has, and gentler ones.
steps: 100_000
lr:
  start: 1e-2
network:
  hidden: [256]
