# The first SAC (Haarnoja et al., 2018): a state-value network, a temperature of 1 and a reward scale per task.
# Entries marked "measured" are the settings behind docs/results.md. The others follow the paper.

default: &default
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 1000
  reward_scale: 5
  policy_kwargs: "dict(normalize_observations=True)"

# Classic control

CartPole-v1:
  <<: *default
  n_timesteps: 50_000
  learning_rate: lin_0.002
  batch_size: 128
  train_freq: 3
  tau: 0.05
  policy_kwargs: "dict(net_arch=[64, 64])"

Pendulum-v1:  # measured
  <<: *default
  n_timesteps: 20_000
  learning_rate: lin_0.003
  batch_size: 128
  train_freq: 2
  tau: 0.02
  reward_scale: 1
  policy_kwargs: "dict(net_arch=[64, 64])"

# MuJoCo

HalfCheetah-v5:  # tuned for a CPU, with the paper's reward scale, and measured up to 100,000 steps
  <<: *default
  learning_starts: 5000
  n_envs: 4
  gradient_steps: 4
  learning_rate: 0.0015
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  policy_delay: 2
  policy_kwargs: "dict(net_arch=[128, 128], normalize_observations=True)"

Ant-v5:
  <<: *default
  learning_starts: 10_000

Hopper-v5: *default
Walker2d-v5: *default

Humanoid-v5:
  <<: *default
  reward_scale: 20
  n_timesteps: 2_000_000

Swimmer-v5:
  <<: *default
  reward_scale: 25

# Ours

MaxEnt/MultiGoal-v0:
  <<: *default
  n_timesteps: 10_000
  learning_rate: lin_0.002
  batch_size: 64
  reward_scale: 0.1
  policy_kwargs: "dict(net_arch=[128, 128])"
