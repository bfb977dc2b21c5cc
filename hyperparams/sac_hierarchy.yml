# A new level on the latent space of a frozen one, which the command names: --hyperparams lower_level:"'PATH'"
# Entries marked "measured" are the settings behind docs/tutorials/hierarchies.md. The others are starting points.

default: &default
  policy: LatentSpacePolicy
  n_timesteps: 1_000_000
  learning_starts: 1000
  policy_kwargs: "dict(normalize_observations=True)"

Pendulum-v1:
  <<: *default
  n_timesteps: 20_000
  learning_rate: lin_0.003
  batch_size: 128
  tau: 0.02
  policy_kwargs: "dict(net_arch=[64, 64])"

# A fixed temperature keeps the level at its prior until the first reward arrives. A learned one would fall to zero meanwhile.

MaxEnt/CrossMazePoint-v0: &maze  # measured
  policy: MlpPolicy
  n_timesteps: 12_000
  n_envs: 2
  learning_starts: 3000
  latent_hold: 3
  learning_rate: lin_0.002
  batch_size: 128
  gamma: 0.95
  tau: 0.05
  n_steps: 3
  reward_scale: 0.01
  ent_coef: 0.1
  policy_kwargs: "dict(net_arch=[64, 64])"

MaxEnt/CrossMazeAnt-v0:  # measured, above the four skills of diayn's entry for MaxEnt/MultiDirectionAnt-v0
  <<: *maze
  n_timesteps: 240_000
  n_envs: 4
  learning_starts: 20_000
  latent_hold: 30
  gradient_steps: 8
  gamma: 0.9
  n_steps: 2
  ent_coef: 0.05
  policy_kwargs: "dict(net_arch=[64, 64], layer_norm=True)"
