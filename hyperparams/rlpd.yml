# RLPD (Ball et al., 2023): SAC with half of each batch from logged data. It needs --hyperparams dataset:PATH.
# Entries marked "measured" are the settings behind docs/results.md. The others are starting points.

default: &default  # the paper's settings
  policy: MlpPolicy
  n_timesteps: 250_000
  learning_starts: 5000
  gradient_steps: 20
  policy_delay: 20
  n_target_critics: 2
  policy_kwargs: "dict(n_critics=10, layer_norm=True, normalize_observations=True)"

# Classic control

Pendulum-v1: &small
  <<: *default
  n_timesteps: 10_000
  learning_starts: 1000
  learning_rate: lin_0.003
  batch_size: 128
  tau: 0.02
  gradient_steps: 1
  policy_delay: 2
  policy_kwargs: "dict(net_arch=[64, 64], n_critics=3, layer_norm=True)"

# Sparse rewards

MountainCarContinuous-v0:  # measured
  <<: *small
  n_timesteps: 20_000
  backup_entropy: false
  ent_coef: auto_0.1
  n_steps: 3
  policy_kwargs: "dict(net_arch=[64, 64], n_critics=3, layer_norm=True, normalize_observations=True)"
