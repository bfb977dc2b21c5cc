# PPO with an adaptive KL penalty. Add `solver: lbfgs` to an entry for full-batch L-BFGS.
# Entries marked "measured" are the settings behind docs/algorithms/ppo_kl.md. The others are starting points.

default: &default
  policy: MlpPolicy
  n_timesteps: 1_000_000
  n_envs: 16
  n_steps: 256
  gae_lambda: 0.95
  vf_step_size: 0.5
  lbfgs_iterations: 5  # with 25, some runs lose a task that they have solved
  normalize: "dict(norm_reward=False, clip_obs=5.0)"

# Classic control

CartPole-v1:  # measured
  <<: *default
  n_timesteps: 122_880
  n_envs: 32
  n_steps: 128
  batch_size: 512

Pendulum-v1:
  <<: *default
  n_timesteps: 200_000
  gamma: 0.9

# MuJoCo

InvertedPendulum-v5: &small  # measured
  <<: *default
  n_timesteps: 61_440
  n_steps: 128
  batch_size: 256

HalfCheetah-v5: &mujoco
  <<: *default
  n_timesteps: 2_000_000
  n_steps: 640
  gamma: 0.995
  gae_lambda: 0.97

Ant-v5: *mujoco
Hopper-v5: *mujoco
Walker2d-v5: *mujoco

Humanoid-v5:
  <<: *mujoco
  n_timesteps: 10_000_000

Swimmer-v5:
  <<: *mujoco
  gamma: 0.9999

# Ours

MaxEnt/MultiGoal-v0: *small
