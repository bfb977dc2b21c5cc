# SQL with FlashSAC's networks, tuned by hand: the settings behind `sql` in the table of locomotion in docs/results.md.

HalfCheetah-v5: &mujoco
  policy: MlpPolicy
  recipe: false
  n_timesteps: 300_000
  n_envs: 8
  gradient_steps: 8
  learning_starts: 5000
  learning_rate: lin_0.002
  batch_size: 128
  n_steps: 2
  tau: 0.1
  policy_delay: 2
  reward_scale: auto
  ent_coef: auto_0.01  # values are of order 1
  n_particles: 8
  policy_kwargs: "dict(net_arch=[64], residual=True, batch_norm=True, weight_projection=True, normalize_actor=True, n_atoms=51)"

Hopper-v5: *mujoco
Walker2d-v5: *mujoco
Ant-v5: *mujoco
Humanoid-v5: *mujoco
