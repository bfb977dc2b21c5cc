# Skill discovery. The evaluation's return is the task's, averaged over the skills, and is not what DIAYN maximizes.
# Entries marked "measured" are the settings behind docs/tutorials/. The others are starting points.

default: &default
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 1000
  policy_kwargs: "dict(normalize_observations=True)"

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

MaxEnt/MultiDirectionAnt-v0:  # measured; four skills that walk along +x, +y, -x and -y
  <<: *default
  env_kwargs: {max_episode_steps: 300}
  n_timesteps: 240_000
  n_envs: 8
  n_skills: 4
  classifier_entries: [13, 14]  # the velocity
  skill_directions: [[1, 0], [0, 1], [-1, 0], [0, -1]]
  task_weight: 0.25
  learning_starts: 5000
  learning_rate: lin_0.002
  batch_size: 128
  gradient_steps: 4
  policy_delay: 2
  gamma: 0.98
  tau: 0.03
  ent_coef: 0.03
  policy_kwargs: "dict(net_arch=[128, 128], layer_norm=True, normalize_observations=True)"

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
