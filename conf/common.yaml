# What every command asks of Hydra. A command lists this file in its defaults.
defaults:
  - override /hydra/job_logging: none

hydra:
  # A run writes its own resolved config.yaml, once it knows that the folder is free.
  output_subdir: null
  callbacks:
    new_folders:
      _target_: dqn.common.cli.NewFolders
  run:
    dir: runs/${folder_name:${env.id}}/${now:%Y%m%d-%H%M%S}-${unique:}
  sweep:
    dir: runs/sweeps/${now:%Y%m%d-%H%M%S}-${unique:}
    subdir: ${job_name:${swept_keys:},${hydra.overrides.task}}
