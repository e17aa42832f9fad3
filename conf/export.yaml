# python -m dqn.export. The settings and their defaults are in dqn/export.py.
defaults:
  - export_schema
  - common
  - _self_
  - override /hydra/hydra_logging: none  # It would print the chatter of every library.

hydra:
  run:
    dir: .
  help:
    template: |
      Write each seed's policy as policy.onnx, which takes observations as the environment gives
      them and returns q_values and action. ONNX Runtime checks each file before it is written.

        python -m dqn.export run=RUN                           into each seed's folder
        python -m dqn.export run=RUN/seed-0 out=models
        python -m dqn.export run=RUN torso=my_parts:MyTorso    for a torso of your own

      == Settings (change one with key=value; docs/policies.md explains each) ==
      $CONFIG
