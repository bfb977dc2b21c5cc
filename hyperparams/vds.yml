# VDS (Zhang, Abbeel and Pinto, 2020): SAC with hindsight replay, on goals drawn by value disagreement.
# Entries marked "measured" are the settings behind docs/algorithms/vds.md. For uniform goals: --hyperparams disagreement:uniform

default: &default  # not measured
  policy: MultiInputPolicy
  n_timesteps: 1_000_000
  learning_starts: 1000
  learning_rate: 0.001
  gamma: 0.98
  tau: 0.05
  replay_buffer_class: HerReplayBuffer
  replay_buffer_kwargs: "dict(goal_selection_strategy='future', n_sampled_goal=4)"
  policy_kwargs: "dict(net_arch=[256, 256, 256], normalize_observations=True)"

# Ours

MaxEnt/MazeA-v0: &maze  # tuned on this maze, and measured on A, B and C
  <<: *default
  n_timesteps: 144_000
  n_envs: 16
  buffer_size: 200_000
  learning_starts: 2000
  learning_rate: lin_0.003
  gamma: 0.96
  tau: 0.1
  gradient_steps: 2
  policy_delay: 2
  ent_coef: 0.05
  action_smoothing: 0.8
  n_candidates: 64
  # Fourier features need the maze's own coordinates, so they are not standardized.
  policy_kwargs: "dict(net_arch=[128, 128], n_critics=1,
    features_extractor_class=get_class_by_name('sb3_maxent.networks.fourier.FourierExtractor'),
    features_extractor_kwargs=dict(keys=['observation', 'desired_goal']))"

MaxEnt/MazeB-v0: *maze
MaxEnt/MazeC-v0: *maze

MaxEnt/MazeLarge-v0:  # measured
  <<: *maze
  n_timesteps: 160_000
  gamma: 0.98

# gymnasium-robotics: install the robotics extra, and add --gym-packages gymnasium_robotics

FetchReach-v4: &small  # measured
  <<: *default
  n_timesteps: 10_000
  n_envs: 4
  buffer_size: 200_000
  learning_starts: 400
  learning_rate: 0.003
  gamma: 0.95
  batch_size: 128
  policy_delay: 2
  ent_coef: auto_0.1
  policy_kwargs: "dict(net_arch=[64, 64], normalize_observations=True)"

FetchPush-v4: &push  # measured
  <<: *default
  n_timesteps: 240_000
  n_envs: 4
  gradient_steps: 2
  learning_starts: 10_000
  learning_rate: 0.002
  gamma: 0.95
  policy_delay: 2
  ent_coef: auto_0.1
  action_smoothing: 0.5
  replay_buffer_kwargs: "dict(goal_selection_strategy='future', n_sampled_goal=4, motion_share=0.8)"
  policy_kwargs: "dict(net_arch=[128, 128, 128], n_critics=1, layer_norm=True, normalize_observations=True)"

FetchPickAndPlace-v4:  # not measured
  <<: *push
  n_timesteps: 1_000_000

FetchSlide-v4:  # not measured
  <<: *push
  n_timesteps: 3_000_000

HandReach-v3:  # not measured
  <<: *default
  n_timesteps: 2_000_000

PointMaze_UMaze-v3:  # not measured
  <<: *default
  n_timesteps: 200_000
  gamma: 0.99
