# python -m dqn.train. Later entries win, and the command line wins over all.
# The settings and their defaults are in dqn/config.py.
defaults:
  - dqn_schema
  - common
  - _self_
  - basis: default
  - optional family: ${env_family:${env}}
  - optional env: CartPole-v1
  - optional budget: null
  - preset: "true"
  # preset=false lays the defaults over all of the above, so the basis goes on again.
  - basis@_global_: ${if:${oc.decode:${preset}},default,${basis}}
  - agent: default
  - experiment: null
  - without: null

hydra:
  run:
    dir: ${first:${resume},runs/${folder_name:${env.id}}/${now:%Y%m%d-%H%M%S}-${unique:}}
  help:
    template: |
      Train a deep Q-network on any Gymnasium environment with discrete actions.

        python -m dqn.train env=CartPole-v1                    one seed, in seconds
        python -m dqn.train env=CartPole-v1 num_seeds=8        eight seeds in one process
        python -m dqn.train env=Acrobot-v1 agent=vanilla       plain DQN
        python -m dqn.train env=Acrobot-v1 preset=false        without its tuned settings
        python -m dqn.train env=my_pkg:MyEnv-v0 steps=200000   your own environment
        python -m dqn.train env=FrozenLake-v1 env.kwargs.is_slippery=false
        python -m dqn.train lr.start=1e-3 'network.hidden=[128,128]'
        python -m dqn.train -m agent=vanilla,double n_step=1,3 a sweep of four jobs
        python -m dqn.train resume=RUN steps=100000            go on, or extend a finished run
        tensorboard --logdir runs                              watch

      A run writes to runs/<env>/<time>-<unique>/, or to hydra.run.dir=FOLDER.
      Settings come from the defaults, then the environment's preset, then the agent, then you.
      env= takes any id, with or without a preset. `steps` counts each seed's environment steps.

      == Agents and presets ==
      $APP_CONFIG_GROUPS
      == Settings (change one with key=value; docs/configuration.md explains each) ==
      $CONFIG
