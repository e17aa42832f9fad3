# @package _global_
# Only a long run of one action climbs the hill, so random actions are held.
steps: 120_000
n_step: 5
cut_at_exploration: false
exploration:
  rule: extended
