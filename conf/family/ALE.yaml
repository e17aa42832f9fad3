# @package _global_
# Every Atari game, under Dopamine's protocol: sticky actions, no life signal, the game's minimal
# action set, and games of up to 108,000 frames. A step is four frames. See docs/atari.md.
env:
  kwargs:
    # The wrapper skips, since it also max-pools the last two frames. Without it the emulator does.
    frameskip: ${if:${env.preprocessing},1,4}
    repeat_action_probability: ${sticky_actions:${env.id}}
    obs_type: grayscale
  preprocessing:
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
exploration:
  rule: epsilon_greedy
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
  epsilon: 0.01  # A greedy policy may never press FIRE.
  num_envs: 10
  curve_episodes: 2
  max_episode_steps: 27_000
