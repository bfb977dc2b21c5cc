# DroQ (Hiraoka et al., 2022): SAC with many updates per step, and dropout and layer norm in the critics.
# Entries marked "measured" are the settings behind docs/results.md. The others follow the paper.

default: &default
  policy: MlpPolicy
  n_timesteps: 300_000
  learning_starts: 5000
  gradient_steps: 20
  policy_delay: 20
  policy_kwargs: "dict(dropout_rate=0.01, layer_norm=True, normalize_observations=True)"

# Classic control

Pendulum-v1: &small  # measured
  <<: *default
  n_timesteps: 20_000
  learning_starts: 1000
  learning_rate: lin_0.003
  batch_size: 128
  tau: 0.02
  gradient_steps: 1
  policy_delay: 4
  policy_kwargs: "dict(net_arch=[64, 64], dropout_rate=0.01, layer_norm=True)"

CartPole-v1:
  <<: *small
  n_timesteps: 50_000

# MuJoCo

HalfCheetah-v5:
  <<: *default
  target_entropy: -3

Ant-v5:
  <<: *default
  target_entropy: -4

Hopper-v5:
  <<: *default
  target_entropy: -1

Walker2d-v5:
  <<: *default
  target_entropy: -3

Humanoid-v5:
  <<: *default
  target_entropy: -2

# Ours

MaxEnt/MultiGoal-v0:
  <<: *small
  n_timesteps: 10_000
  reward_scale: 0.1
  ent_coef: 1.0
