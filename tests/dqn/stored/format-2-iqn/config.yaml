env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
agent: iqn
seed: 0
num_seeds: 1
steps: 200
num_envs: 4
steps_per_update: 4.0
learning_starts: 40
batch_size: 8
gamma: 0.99
n_step: 1
cut_at_exploration: false
target_rule: max
loss: huber
cql_weight: 0.0
epsilon:
  schedule: glie
  start: 1.0
  end: 0.0
  decay_fraction: 0.02
  decay_steps: null
  decay_episodes: null
lr:
  schedule: linear
  start: 0.003
  end: 0.0
  decay_fraction: 1.0
  decay_steps: null
  decay_episodes: null
network:
  torso: auto
  torso_kwargs: {}
  background: null
  hidden:
  - 8
  - 8
  activation: silu
  layer_norm: false
  dueling: false
  head: implicit
  atoms: 51
  value_min: null
  value_max: null
  quantiles: 4
normalize:
  observations: true
  rewards: true
  clip_rewards: false
replay:
  enabled: true
  capacity: 400
  sampler: uniform
  alpha: 0.5
  beta: 0.4
target_sync:
  enabled: true
  mode: periodic
  period_updates: 100
  tau: 0.02
exploration:
  rule: extended
  kwargs: {}
munchausen:
  temperature: 0.03
  alpha: 0.9
  floor: -1.0
optimizer:
  name: adam
  eps: 1.0e-08
  max_grad_norm: 10.0
eval:
  episodes: 2
  times: 1
  curve_episodes: 3
  num_envs: 100
  max_episode_steps: null
  video: false
dataset: null
resume: null
checkpoint_every: null
checkpoint_every_seconds: 60.0
log_every_steps: 100
allow_divergence: false
device: auto
capture: null
mixed_precision: false
threads: null
num_workers: 0
about:
  format: 1
  command: dqn
  versions:
    python: 3.14.8
    gymnasium: 1.4.0
    hydra-core: 1.3.8
    numpy: 2.5.5
    torch: 2.16.0
  git_commit: null
