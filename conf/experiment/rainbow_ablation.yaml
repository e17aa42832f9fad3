# @package _global_
# Rainbow with each of its six parts left out in turn (Hessel et al. 2018, figure 3).
defaults:
  - override /agent: rainbow

num_seeds: 10
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      without: nothing,double,dueling,priorities,n_step,distribution,noise
