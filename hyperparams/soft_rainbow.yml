# Discrete soft Q-learning with Rainbow's parts (Hessel et al., 2018) and Munchausen's bonus (Vieillard et al., 2020).
# The entries are the settings behind docs/results.md.

default: &default
  policy: MlpPolicy
  recipe: false
  n_timesteps: 500_000
  buffer_size: 100_000
  learning_starts: 1000
  learning_rate: 0.001
  batch_size: 64
  train_freq: 4
  tau: 0.02
  n_steps: 3
  prioritized_replay: true
  double_q: true
  munchausen: 0.9
  ent_coef: 0.03
  reward_scale: auto
  policy_kwargs: "dict(net_arch=[128, 128], n_critics=1, dueling=True, n_atoms=51, normalize_observations=True)"

LunarLander-v3:
  <<: *default
  n_timesteps: 100_000
  learning_rate: lin_0.002
  batch_size: 128
  gamma: 0.995
  n_steps: 5
  ent_coef: 0.08  # a colder policy often settles for hovering
  policy_kwargs: "dict(net_arch=[128, 128], n_critics=1, dueling=True, n_atoms=51)"
