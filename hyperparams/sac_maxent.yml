# SAC with a learned temperature.
# Entries marked "measured" are the settings behind docs/results.md. The others are starting points.

default:  # the recipe of docs/recipe.md
  policy: MlpPolicy
  n_timesteps: 1_000_000
  recipe: true

# Classic control

CartPole-v1: &discrete  # measured
  <<: &basic
    policy: MlpPolicy
    n_timesteps: 1_000_000
    learning_starts: 1000
  n_timesteps: 50_000
  learning_rate: lin_0.002
  batch_size: 128
  train_freq: 3
  tau: 0.05
  policy_kwargs: "dict(net_arch=[64, 64], normalize_observations=True)"

Acrobot-v1:  # measured
  <<: *discrete
  n_timesteps: 100_000
  train_freq: 6
  n_steps: 5  # carries the first rare successes back
  buffer_size: 30_000  # n-step returns of old, poor episodes are biased
  target_entropy: 0.15
  ent_coef: auto_0.1
  tau: 0.005  # slow targets keep untried states optimistic until the goal is found
  # Unbounded features and the lower of two critics both make fast, unseen states look bad, and the policy damps the swing.
  policy_kwargs: "dict(net_arch=[64, 64], n_critics=1, layer_norm=True)"

Pendulum-v1: &pendulum  # measured
  <<: *basic
  n_timesteps: 20_000
  learning_rate: lin_0.003
  batch_size: 128
  train_freq: 2
  tau: 0.02
  policy_kwargs: "dict(net_arch=[64, 64])"

MountainCarContinuous-v0:  # measured
  <<: *pendulum
  n_timesteps: 50_000
  learning_starts: 0
  learning_rate: 0.0007
  train_freq: 4
  gamma: 0.9999
  ent_coef: 0.1
  action_smoothing: 0.98

# Tasks that need memory, to compare with sac_lstm

PendulumNoVel-v1: &partial  # measured
  <<: *pendulum
  n_timesteps: 25_000
  gamma: 0.98

CartPoleNoVel-v1:  # measured
  <<: *discrete
  n_steps: 4

MaxEnt/Gripper-v0:
  <<: *partial
  policy: MultiInputPolicy
  n_timesteps: 30_000
  action_masking: true
  policy_kwargs: "dict(net_arch=[64, 64], critic_only_keys=['simulator'])"

popgym-RepeatFirstEasy-v0:  # measured
  <<: *partial
  n_timesteps: 15_000
  train_freq: 8
  gamma: 0.5
  tau: 0.05
  reward_scale: 50
  # Stacking needs a Box.
  env_wrapper: gymnasium.wrappers.FlattenObservation

# MuJoCo: one setting, sized for a CPU

HalfCheetah-v5: &mujoco  # measured, as are the next three
  <<: *basic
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

Swimmer-v5:
  <<: *mujoco
  gamma: 0.9999

# Ours

MaxEnt/MultiGoal-v0:  # a fixed, high temperature is what keeps all four goals
  <<: *basic
  n_timesteps: 10_000
  learning_rate: lin_0.002
  batch_size: 64
  reward_scale: 0.1
  ent_coef: 1.0
  policy_kwargs: "dict(net_arch=[128, 128])"

MaxEnt/Pusher-v0:  # measured, with the --env-kwargs of docs/tutorials/composition.md
  <<: *basic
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
