# FlashSAC (Kim et al., 2026): XQC's ingredients in residual blocks, in the critics and in the actor.
# The entry marked "measured" is the setting behind docs/results.md. The others are starting points.

default: &narrow  # measured; sized for a CPU
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 1000
  learning_rate: 0.001
  batch_size: 128
  train_freq: 2
  n_steps: 3
  tau: 0.02
  policy_delay: 2
  reward_scale: auto
  ent_coef: auto_0.01  # values are of order 1
  policy_kwargs: "dict(net_arch=[64], residual=True, batch_norm=True, weight_projection=True, normalize_actor=True, n_atoms=51)"

Pendulum-v1:
  <<: *narrow
  n_timesteps: 20_000

# MuJoCo, at the published size. The entropy target is that of a Gaussian with a deviation of 0.15: -0.48 per action axis.

HalfCheetah-v5: &published
  <<: *narrow
  learning_starts: 10_000
  learning_rate: 0.0003
  batch_size: 512
  train_freq: 1
  n_steps: 1
  tau: 0.01
  action_smoothing: 0.5
  target_entropy: -2.9
  policy_kwargs: "dict(net_arch=dict(pi=[128, 128], qf=[256, 256]), residual=True, batch_norm=True, weight_projection=True,
    normalize_actor=True, n_atoms=101)"

Walker2d-v5: *published

Hopper-v5:
  <<: *published
  target_entropy: -1.4

Ant-v5:
  <<: *published
  target_entropy: -3.8

Humanoid-v5:
  <<: *published
  target_entropy: -8.1
