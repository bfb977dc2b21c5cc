# Plain SAC, tuned by hand: the settings behind `sac_maxent` in the manual's tables of locomotion, memory, composition and bf16.

HalfCheetah-v5: &mujoco
  policy: MlpPolicy
  n_timesteps: 300_000
  n_envs: 8
  gradient_steps: 8
  learning_starts: 5000
  learning_rate: lin_0.002
  batch_size: 128
  tau: 0.02
  policy_delay: 2
  ent_coef: auto_0.1
  policy_kwargs: "dict(net_arch=[128, 128], normalize_observations=True)"

Hopper-v5: *mujoco
Walker2d-v5: *mujoco
Humanoid-v5: *mujoco

Pendulum-v1: &pendulum
  policy: MlpPolicy
  n_timesteps: 20_000
  learning_starts: 1000
  learning_rate: lin_0.003
  batch_size: 128
  train_freq: 2
  tau: 0.02
  policy_kwargs: "dict(net_arch=[64, 64])"

PendulumNoVel-v1: &partial
  <<: *pendulum
  n_timesteps: 25_000
  gamma: 0.98

CartPoleNoVel-v1:
  <<: *pendulum
  n_timesteps: 50_000
  learning_rate: lin_0.002
  train_freq: 3
  tau: 0.05
  n_steps: 4
  policy_kwargs: "dict(net_arch=[64, 64], normalize_observations=True)"

popgym-RepeatFirstEasy-v0:
  <<: *pendulum
  n_timesteps: 15_000
  train_freq: 8
  gamma: 0.5
  tau: 0.05
  reward_scale: 50
  env_wrapper: gymnasium.wrappers.FlattenObservation  # stacking needs a Box

MaxEnt/Gripper-v0:
  <<: *partial
  policy: MultiInputPolicy
  n_timesteps: 30_000
  policy_kwargs: "dict(net_arch=[64, 64], critic_only_keys=['simulator'])"

MaxEnt/Pusher-v0:
  policy: MlpPolicy
  n_timesteps: 120_000
  n_envs: 8
  learning_starts: 5000
  learning_rate: 0.001
  batch_size: 128
  gamma: 0.97
  tau: 0.02
  n_steps: 3
  ent_coef: auto_0.1
  policy_kwargs: "dict(net_arch=[64, 64])"
