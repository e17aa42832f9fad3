# python -m dqn.evaluate. The settings and their defaults are in dqn/evaluate.py.
defaults:
  - evaluate_schema
  - common
  - _self_
  - override /hydra/hydra_logging: none  # It would print the chatter of every library.

hydra:
  run:
    dir: .
  help:
    template: |
      Score a saved run on fresh episodes, and write evaluation.json in each seed's folder.

        python -m dqn.evaluate run=RUN                         every seed, 100 greedy episodes
        python -m dqn.evaluate run=RUN/seed-0 video=true       and video.mp4, with the Q-values
        python -m dqn.evaluate run=RUN episodes=500 epsilon=0.05
        python -m dqn.evaluate run=RUN env.kwargs.is_slippery=true out=slippery
        python -m dqn.evaluate run=policy.pt env=CartPole-v1   a policy file by itself
        python -m dqn.evaluate run=RUN torso=my_parts:MyTorso  for a torso of your own

      The environment is made as the run's config.yaml says, which imports the modules named there.

      == Settings (change one with key=value; docs/policies.md explains each) ==
      $CONFIG
