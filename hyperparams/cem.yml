# The noisy cross-entropy method.
# Entries marked "measured" are the settings behind docs/algorithms/cem.md. The others are starting points.

default: &default
  policy: MlpPolicy
  n_timesteps: 5_000_000
  n_envs: 20
  normalize: "dict(norm_reward=False, clip_obs=5.0)"
  extra_std: 0.01

# Classic control

CartPole-v1: &small  # measured
  policy: MlpPolicy
  n_timesteps: 160_000
  n_envs: 8
  population_size: 64
  extra_std: 0.3
  extra_decay_generations: 20
  policy_kwargs: "dict(net_arch=[])"

Pendulum-v1:
  <<: *default
  n_timesteps: 4_000_000
  extra_std: 0.1

# MuJoCo

InvertedPendulum-v5:  # measured; its raw observations are too small for weights of order one
  <<: *small
  n_timesteps: 200_000
  normalize: "dict(norm_reward=False, clip_obs=5.0)"

HalfCheetah-v5: &mujoco
  <<: *default
  n_timesteps: 60_000_000
  extra_decay_generations: 150

Ant-v5: *mujoco
Hopper-v5: *mujoco
Humanoid-v5: *mujoco
Swimmer-v5: *mujoco
Walker2d-v5: *mujoco

# Ours

MaxEnt/MultiGoal-v0:
  <<: *small
  n_timesteps: 50_000
