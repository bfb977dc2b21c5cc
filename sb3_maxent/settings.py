"""What the owners know of a model's arguments."""

from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer


class Settings(NamedTuple):
    """The model's attributes of these names. Whenever one is assigned, the model gives its owners a new ``Settings``."""

    n_envs: int
    device: th.device
    compile: bool | str
    # For the controller
    action_smoothing: float
    use_sde: bool
    # For replay
    buffer_size: int
    replay_buffer_class: type[ReplayBuffer] | None
    replay_buffer_kwargs: dict[str, Any]
    optimize_memory_usage: bool
    prioritized_replay: bool
    recency: float
    n_steps: int
    gamma: float
    reward_scale: float | str
    batch_size: int
    dataset_share: float
    n_windows: int | None
    window_length: int
    burn_in: int
    random_shift: int
