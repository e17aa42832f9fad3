# The search of dqn/search. docs/tuning.md explains it, and experiment=tune gives it ranges.
_target_: hydra_plugins.dqn.SearchSweeper
n_trials: 40  # for each agent
n_jobs: 2  # trials that are handed to the launcher at once
prune: true
rerun_seeds: 10  # fresh ones, for the best setting
max_failure_rate: 0.5
direction: maximize
sampler:
  seed: 0
  n_startup_trials: 10  # drawn at random, before the scores guide the draws
  begin_with_agent: true  # The first trial has the agent's own values, where they are in range.
params: {}
