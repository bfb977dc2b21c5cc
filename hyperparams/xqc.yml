# XQC's critics (Palenicek et al., 2025) at a width that suits a CPU: batch norm, unit weights and a categorical loss.
# Entries marked "measured" are the settings behind docs/results.md. The others are starting points.

default: &default
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 5000
  learning_rate: 0.001
  policy_delay: 3
  reward_scale: auto
  ent_coef: auto_0.01  # values are of order 1
  policy_kwargs: "dict(batch_norm=True, weight_projection=True, n_atoms=101, normalize_observations=True)"

# Classic control

Pendulum-v1: &small  # measured
  <<: *default
  n_timesteps: 20_000
  learning_starts: 1000
  learning_rate: lin_0.003
  batch_size: 128
  train_freq: 2
  tau: 0.02
  policy_kwargs: "dict(net_arch=[64, 64], batch_norm=True, weight_projection=True, n_atoms=51)"

# MuJoCo. The entropy target is minus half the number of action axes.

HalfCheetah-v5: &narrow  # tuned for a CPU, and measured at 100,000 steps
  <<: *default
  n_envs: 4
  gradient_steps: 4
  learning_rate: lin_0.002
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  policy_delay: 2
  target_entropy: -3
  policy_kwargs: "dict(net_arch=[128, 128], batch_norm=True, weight_projection=True, n_atoms=51, normalize_observations=True)"

Ant-v5:
  <<: *default
  target_entropy: -4

Hopper-v5:
  <<: *default
  target_entropy: -1.5

Walker2d-v5:
  <<: *default
  target_entropy: -3

Humanoid-v5:  # measured at 100,000 steps
  <<: *narrow
  n_envs: 8
  gradient_steps: 2
  n_steps: 5
  target_entropy: -8.5

# Ours

MaxEnt/MultiGoal-v0:
  <<: *small
  n_timesteps: 10_000
