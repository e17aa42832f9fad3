# @package _global_
# Every Atari game, under the protocol of Machado et al. 2018: sticky actions, no life signal, and
# games of up to 108,000 frames. A step is four frames.
env:
  kwargs:
    frameskip: 1  # The wrapper skips, since it also max-pools the last two frames.
    repeat_action_probability: 0.25
    obs_type: grayscale
  wrappers:
    - {_target_: dqn.envs.games.Atari, noop_max: 0, frame_skip: 4, screen_size: 84}
    - {_target_: FrameStackObservation, stack_size: 4}
steps: 1_000_000
num_envs: 16
steps_per_update: 8
learning_starts: 10_000
batch_size: 32
n_step: 8
cut_at_exploration: false
mixed_precision: true
lr:
  start: 2.5e-4
epsilon:
  decay_fraction: 0.02
network:
  background: mean
  hidden: [512]
  activation: relu
  dueling: true
  value_min: -10
  value_max: 10
normalize:
  clip_rewards: true
replay:
  capacity: 1_000_000
target_sync:
  period_updates: 250
eval:
  episodes: 30
  num_envs: 10
  curve_episodes: 2
  max_episode_steps: 27_000
