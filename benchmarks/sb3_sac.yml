# sac_maxent's settings for SB3's own SAC, which has no policy_delay and so updates its actor twice as often.

HalfCheetah-v5:
  policy: MlpPolicy
  n_timesteps: 1_000_000
  learning_starts: 5000
  n_envs: 4
  gradient_steps: 4
  learning_rate: 0.0015
  batch_size: 128
  gamma: 0.98
  tau: 0.02
  normalize: "dict(norm_reward=False)"
  policy_kwargs: "dict(net_arch=[128, 128])"
