# SAC with a mixture of four Gaussians.
# Entries marked "measured" are the settings behind docs/results.md. The others are starting points.

default: &default
  policy: GMMPolicy
  n_timesteps: 1_000_000
  learning_starts: 1000
  policy_kwargs: "dict(normalize_observations=True)"

# Classic control

Pendulum-v1: &pendulum  # measured
  <<: *default
  n_timesteps: 20_000
  learning_rate: lin_0.003
  batch_size: 128
  train_freq: 2
  tau: 0.02
  policy_kwargs: "dict(net_arch=[64, 64])"

MountainCarContinuous-v0:
  <<: *pendulum
  n_timesteps: 50_000
  learning_starts: 0
  learning_rate: 0.0007
  train_freq: 4
  gamma: 0.9999
  ent_coef: 0.1
  action_smoothing: 0.98

# MuJoCo

Ant-v5: &mujoco
  <<: *default
  learning_starts: 5000

Walker2d-v5: *mujoco

HalfCheetah-v5:  # tuned for a CPU, and measured up to 100,000 steps
  <<: *mujoco
  n_envs: 4
  gradient_steps: 4
  learning_rate: 0.0015
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  policy_delay: 2
  policy_kwargs: "dict(net_arch=[128, 128], normalize_observations=True)"

Hopper-v5:  # tuned for a CPU, and measured up to 100,000 steps
  <<: *mujoco
  n_envs: 8
  gradient_steps: 2
  learning_rate: 0.001
  batch_size: 128
  tau: 0.02
  n_steps: 3
  policy_kwargs: "dict(net_arch=[128, 128], normalize_observations=True)"

Humanoid-v5:
  <<: *mujoco
  n_timesteps: 2_000_000

Swimmer-v5:
  <<: *mujoco
  gamma: 0.9999

# Ours

MaxEnt/MultiGoal-v0:  # measured; a fixed, high temperature is what keeps all four goals
  <<: *default
  n_timesteps: 10_000
  learning_rate: lin_0.002
  batch_size: 64
  reward_scale: 0.1
  ent_coef: 1.0
  policy_kwargs: "dict(net_arch=[128, 128])"
