default: &default
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 1000

CartPole-v1:
  <<: *default
  n_timesteps: 50_000
  learning_rate: 0.001

Pendulum-v1:
  <<: *default
  n_timesteps: 20_000
  learning_rate: 0.001

MaxEnt/MultiGoal-v0:
  <<: *default
  n_timesteps: 10_000
  learning_rate: 0.001
  batch_size: 64
  reward_scale: 0.1
  ent_coef: 1.0
  policy_kwargs: "dict(net_arch=[128, 128])"
