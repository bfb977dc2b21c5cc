# Soft Q imitation learning. It needs --hyperparams dataset:PATH.
# Entries marked "measured" are the settings behind docs/results.md. The others are starting points.

default: &default
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 1000
  ent_coef: auto_0.1
  policy_kwargs: "dict(normalize_observations=True)"

# Classic control

CartPole-v1: &small  # measured
  <<: *default
  n_timesteps: 6000  # in longer runs the signal fades, and the return with it
  learning_rate: lin_0.002
  batch_size: 128
  train_freq: 2
  gamma: 0.95
  tau: 0.02
  policy_kwargs: "dict(net_arch=[64, 64], normalize_observations=True)"

Pendulum-v1:  # measured
  <<: *small
  n_timesteps: 10_000
  train_freq: 1
  gamma: 0.98
  ent_coef: 0.1  # a learned one falls until the policy is unsteady
