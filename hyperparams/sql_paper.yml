# Soft Q-learning as published (Haarnoja et al., 2017, and its code), but with the tanh correction in the right space.
# Entries marked "measured" are the settings behind docs/results.md. The others follow that code.

default: &default
  policy: MlpPolicy
  recipe: false
  n_timesteps: 1_000_000
  learning_starts: 1000
  batch_size: 128
  ent_coef: 1.0
  tau: 1.0
  target_update_interval: 1000
  value_estimator: uniform
  kernel: rbf
  sampler_batch_size: null
  policy_kwargs: "dict(net_arch=[128, 128], n_critics=1, noise_skip=False)"

# Classic control. A copy every 1,000 updates would give these short runs too few Bellman backups.

CartPole-v1: &discrete
  <<: *default
  n_timesteps: 50_000
  learning_rate: lin_0.001
  target_update_interval: 100
  reward_scale: 3
  policy_kwargs: "dict(net_arch=[128, 128], n_critics=1)"

Acrobot-v1:
  <<: *discrete
  n_timesteps: 100_000

Pendulum-v1:  # measured
  <<: *default
  n_timesteps: 20_000
  learning_rate: lin_0.002
  target_update_interval: 50
  sampler_batch_size: 32
  train_freq: 2
  policy_kwargs: "dict(net_arch=[64, 64], n_critics=1, noise_skip=False)"

# MuJoCo

HalfCheetah-v5:  # as published, and measured up to 100,000 steps
  <<: *default
  reward_scale: 30

Ant-v5:
  <<: *default
  reward_scale: 300

Hopper-v5:
  <<: *default
  reward_scale: 30

Walker2d-v5:
  <<: *default
  reward_scale: 10

Humanoid-v5:
  <<: *default
  reward_scale: 100
  n_timesteps: 2_000_000

Swimmer-v5:
  <<: *default
  reward_scale: 30
  n_timesteps: 500_000

# Ours

MaxEnt/MultiGoal-v0:
  <<: *default
  n_timesteps: 100_000
  learning_starts: 100
  batch_size: 64
  n_particles: 32
  reward_scale: 0.1
