# SAC on hundreds of envs, whose steps are cheap: far fewer updates than transitions.
# The entry marked "measured" is the setting behind docs/results.md.

default: &default
  policy: MlpPolicy
  n_timesteps: 5_000_000
  n_envs: 256
  gradient_steps: 64  # for each step of all envs
  learning_starts: 10_000
  learning_rate: 0.002
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  policy_delay: 2
  ent_coef: auto_0.1
  policy_kwargs: "dict(net_arch=[128, 128], normalize_observations=True)"

HalfCheetah-v5:  # measured
  <<: *default
  n_timesteps: 1_000_000
