# python -m tabular.train. The settings and their defaults are in tabular/config.py.
defaults:
  - tabular_schema
  - common
  - _self_
  - agent: null  # a file that a search has written
  - experiment: null

env:
  id: ""

hydra:
  run:
    dir: runs/${folder_name:${first:${env.id},${dataset}}}/${now:%Y%m%d-%H%M%S}-${unique:}
  help:
    template: |
      Learn a table of values, and check it against the exact answer where one is known.

        python -m tabular.train env=FrozenLake-v1 method=q_learning
        python -m tabular.train env=Taxi-v4 method=sarsa n_step=3 num_seeds=4
        python -m tabular.train env=Blackjack-v1 method=value_iteration
        python -m tabular.train env=RandomWalk-v0 method=td step_size=0.1 episodes=100
        python -m tabular.train env=MountainCar-v0 bins=20        a box, cut into bins
        python -m tabular.train env=maze.txt                      a grid of S, G, H, C, # and .
        python -m tabular.train dataset=episodes.csv method=td gamma=1
        python -m tabular.train -m env=CliffWalking-v1 method=sarsa,q_learning epsilon=0.1
        python -m tabular.train experiment=tune env=Taxi-v4 steps=100000

      == Methods ==
      exact       policy_evaluation, value_iteration, policy_iteration
      prediction  mc, td, td_lambda
      control     mc_control, off_policy_mc_control, sarsa, expected_sarsa, q_learning,
                  sarsa_lambda, double_q_learning, dyna_q

      A run writes to runs/<env>/<time>-<unique>/, or to hydra.run.dir=FOLDER.
      null means a default that depends on the method or the problem. epsilon and step_size decay
      as c / (c + visits), and a number makes either constant. Unless you set epsilon, the
      on-policy methods explore by risk: they try an action less often the more it seems to cost.

      == Settings (change one with key=value; docs/tabular.md explains each) ==
      $CONFIG
