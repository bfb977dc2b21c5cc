# FlashSAC (Kim et al., 2026): XQC's ingredients in residual blocks, in the critics and in the actor.
# Entries marked "measured" are the settings behind docs/results.md. The others are starting points.

default: &narrow  # measured; sized for a CPU
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 1000
  learning_rate: 0.001
  batch_size: 128
  train_freq: 2
  n_steps: 3
  tau: 0.02
  policy_delay: 2
  reward_scale: auto
  ent_coef: auto_0.01  # values are of order 1
  policy_kwargs: "dict(net_arch=[64], residual=True, batch_norm=True, weight_projection=True, normalize_actor=True, n_atoms=51,
    normalize_observations=True)"

Pendulum-v1:
  <<: *narrow
  n_timesteps: 20_000

# MuJoCo. docs/algorithms/flashsac.md gives the published size, which needs a GPU.

HalfCheetah-v5: &mujoco  # measured
  <<: *narrow
  n_timesteps: 100_000
  n_envs: 4
  train_freq: 1
  gradient_steps: 4
  learning_starts: 5000
  learning_rate: lin_0.002
  n_steps: 2
  tau: 0.1
  policy_kwargs: "dict(net_arch=[64], residual=True, batch_norm=True, weight_projection=True, normalize_actor=True, n_atoms=51)"

Hopper-v5: *mujoco
Walker2d-v5: *mujoco
Ant-v5: *mujoco
Humanoid-v5: *mujoco
