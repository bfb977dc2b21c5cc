# Conservative Q-learning. It needs --hyperparams dataset:PATH.
# n_timesteps counts the offline updates, which come first, and then the steps of the environment.
# The entries are starting points.

default: &default
  policy: MlpPolicy
  n_timesteps: 1_000_000
  offline_updates: all
  learning_rate: 0.0001
  critic_learning_rate: 0.0003

# Classic control

CartPole-v1: &small
  <<: *default
  n_timesteps: 10_000
  learning_rate: 0.001
  critic_learning_rate: 0.001
  batch_size: 128
  tau: 0.02
  conservative_weight: 1
  policy_kwargs: "dict(net_arch=[64, 64])"

Pendulum-v1:
  <<: *small
  conservative_weight: 5
  bc_updates: 2000
  n_action_samples: 2

# MuJoCo

HalfCheetah-v5:  # sized for a CPU
  <<: *small
  n_timesteps: 40_000
  offline_updates: 20_000
  learning_rate: lin_0.0007
  ent_coef: auto_0.2
  bc_weight: 1.5  # without it, the actor needs far more updates to reach the data's return
  dataset_share: 0.25  # online, this also loosens the penalty and the cloning
  calibrated: true
  learning_starts: 1000
  gamma: 0.98
  n_action_samples: 2
  normalize: "dict(norm_reward=False)"
  policy_kwargs: "dict(net_arch=[128, 128])"
