# Soft Q-learning with this package's defaults.
# A task has settings of its own only if they beat the recipe there: see docs/recipe.md.

default: &recipe  # the recipe of docs/recipe.md
  policy: MlpPolicy
  n_timesteps: 1_000_000
  recipe: true

# The recipe, with shorter runs

Pendulum-v1:
  <<: *recipe
  n_timesteps: 20_000

CartPole-v1:
  <<: *recipe
  n_timesteps: 50_000

Acrobot-v1:
  <<: *recipe
  n_timesteps: 100_000

# Other settings

MountainCarContinuous-v0:  # the goal is found only by pushing one way for long
  policy: MlpPolicy
  recipe: false
  n_timesteps: 50_000
  learning_starts: 0
  learning_rate: 0.0007
  batch_size: 128
  train_freq: 4
  gamma: 0.9999
  tau: 0.02
  ent_coef: 0.1
  action_smoothing: 0.98
  policy_kwargs: "dict(net_arch=[64, 64])"

MaxEnt/MultiGoal-v0:  # a fixed, high temperature keeps all four goals on every seed, and in half the steps
  policy: MlpPolicy
  recipe: false
  n_timesteps: 10_000
  learning_starts: 1000
  learning_rate: lin_0.002
  batch_size: 64
  reward_scale: 0.1
  ent_coef: 1.0
  policy_kwargs: "dict(net_arch=[128, 128])"
