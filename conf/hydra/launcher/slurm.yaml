# hydra/launcher=slurm: one Slurm job for each job of the sweep. One that is pre-empted or runs out
# of time saves, is requeued and resumes. Add hydra.launcher.partition=NAME as your cluster needs.
defaults:
  - submitit_slurm

timeout_min: 240
cpus_per_task: 1
mem_gb: 12  # One seed's full Atari replay takes 7.2 GB.
gpus_per_node: ${gpus_for:${oc.select:device,cpu}}  # one with device=cuda
signal_delay_s: 120  # time to write a checkpoint
max_num_timeout: 100
