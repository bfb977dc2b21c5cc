# Conservative Q-learning. It needs --hyperparams dataset:PATH.
# n_timesteps counts the offline updates, which come first, and then the steps of the environment.
# Entries marked "measured" are the settings behind docs/results.md. The others are starting points.

default: &default
  policy: MlpPolicy
  n_timesteps: 1_000_000
  offline_updates: all
  learning_rate: 0.0001
  critic_learning_rate: 0.0003
  policy_kwargs: "dict(normalize_observations=True)"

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
  n_timesteps: 25_000
  learning_rate: lin_0.002
  critic_learning_rate: lin_0.002
  gamma: 0.98
  reward_scale: 0.1
  calibrated: true
  n_action_samples: 2

# MuJoCo

HalfCheetah-v5:  # sized for a CPU, and measured
  <<: *small
  n_timesteps: 40_000
  offline_updates: 20_000
  learning_rate: lin_0.0007
  ent_coef: auto_0.2
  bc_weight: 2  # without it, the actor needs far more updates to reach the data's return
  dataset_share: 0.25  # online, this also loosens the penalty and the cloning
  calibrated: true
  learning_starts: 5000  # a tiny replay buffer would be learned by heart
  gamma: 0.98
  n_action_samples: 2
  policy_kwargs: "dict(net_arch=[128, 128], layer_norm=True, normalize_observations=True)"
