# The recipe for every task, also for one that has a bundled entry.

default:
  policy: MlpPolicy
  n_timesteps: 1_000_000
  recipe: true
