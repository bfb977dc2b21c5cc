# DrQ (Kostrikov et al., 2021): SAC from images, with random shifts and one encoder that only the critics train.
# The entry marked "measured" is the setting behind docs/results.md. The other is a starting point.

default: &default  # DrQ-v2's sizes, for an env whose observations are images of about 84x84
  policy: DrQPolicy
  n_timesteps: 500_000
  frame_stack: 3
  buffer_size: 100_000
  optimize_memory_usage: true
  learning_starts: 2000
  learning_rate: 0.0001
  train_freq: 2
  n_steps: 3
  tau: 0.01
  ent_coef: auto_0.1
  random_shift: 4
  policy_kwargs: "dict(net_arch=[1024, 1024], share_features_extractor=True, normalize_observations=True)"

# dm_control, from small images. A step is 8 frames, and the logs count frames.

dm_control/cartpole-swingup-v0:  # measured; sized for a CPU
  <<: *default
  n_timesteps: 12_500
  env_kwargs: {render_mode: rgb_array, render_kwargs: {height: 48, width: 48, camera_id: 0, render_flag_overrides: {shadow: false, reflection: false}}}
  env_wrapper:
    - rl_zoo3.wrappers.FrameSkip: {skip: 8}
    - gymnasium.wrappers.AddRenderObservation
  frame_stack: 2
  buffer_size: 12_500
  learning_starts: 500
  learning_rate: 0.001
  batch_size: 64
  train_freq: 1
  gradient_steps: 2
  n_steps: 2
  gamma: 0.97
  tau: 0.02
  reward_scale: auto_10
  random_shift: 2
  compile: true
  policy_kwargs: "dict(net_arch=[128, 128], layer_norm=True, share_features_extractor=True,
    features_extractor_kwargs=dict(channels=[16, 32, 32], strides=[2, 2, 1]))"
