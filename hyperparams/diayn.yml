# Skill discovery. The evaluation's return is the task's, averaged over the skills, and is not what DIAYN maximizes.
# Entries marked "measured" are the settings behind docs/tutorials/skills.md. The others are starting points.

default: &default
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 1000

Pendulum-v1: &small
  <<: *default
  n_timesteps: 20_000
  n_skills: 5
  learning_rate: lin_0.002
  batch_size: 128
  train_freq: 4
  tau: 0.02
  policy_kwargs: "dict(net_arch=[64, 64])"

MaxEnt/MultiDirectionPoint-v0:  # measured
  <<: *small
  env_kwargs: {observe_position: true}
  n_timesteps: 16_000
  n_skills: 8
  classifier_entries: [2, 3]  # the position
  gamma: 0.95

HalfCheetah-v5: &mujoco  # the paper's settings
  <<: *default
  policy: GMMPolicy
  n_timesteps: 10_000_000
  n_skills: 50
  batch_size: 128
  tau: 0.01
  policy_kwargs: "dict(net_arch=[300, 300], n_components=4)"

Ant-v5: *mujoco
Hopper-v5: *mujoco
