# Soft Q-learning with a memory of the episode.
# The entries are those of sac_lstm, as starting points.

default: &default
  policy: MlpLstmPolicy
  recipe: false
  n_timesteps: 1_000_000
  learning_starts: 1000
  policy_kwargs: "dict(normalize_observations=True)"

# Hidden velocities

PendulumNoVel-v1: &pendulum
  <<: *default
  n_timesteps: 25_000
  learning_rate: lin_0.003
  train_freq: 4
  gamma: 0.98
  tau: 0.02
  policy_kwargs: "dict(net_arch=[64, 64], normalize_observations=True)"

CartPoleNoVel-v1:
  <<: *default
  n_timesteps: 50_000
  learning_rate: lin_0.002
  train_freq: 6
  tau: 0.05
  n_steps: 4
  burn_in: 8
  policy_kwargs: "dict(net_arch=[64, 64], normalize_observations=True)"

MaxEnt/Gripper-v0:
  <<: *pendulum
  policy: MultiInputLstmPolicy
  n_timesteps: 30_000
  action_masking: true
  policy_kwargs: "dict(net_arch=[64, 64], critic_only_keys=['simulator'], normalize_observations=True)"

# With --gym-packages popgym

popgym-RepeatFirstEasy-v0:
  <<: *default
  n_timesteps: 15_000
  learning_rate: lin_0.003
  train_freq: 8
  gamma: 0.5
  tau: 0.05
  reward_scale: 50  # a right answer pays 1/51
  window_length: 52  # a whole episode, whose first card is to be named throughout
  policy_kwargs: "dict(net_arch=[64, 64], normalize_observations=True)"
