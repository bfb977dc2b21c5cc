"""``reward_scale="auto"`` and a ``VecNormalize`` follow the envs' steps. Here they learn of data that came in otherwise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.algorithms import logged
from sb3_maxent.buffers.logged import LoggedBuffer
from sb3_maxent.datasets.replay_format import read_outcomes
from sb3_maxent.observations import map_parts, parts

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm

# Bounds the memory that fitting statistics takes.
ROWS_AT_ONCE = 4096


def follow_data(model: MaxEntAlgorithm) -> None:
    """Before training: take in a dataset or a replay buffer that the statistics have not seen."""
    logged.check_settings(model)
    dataset, normalizer = logged.reopen(model) if logged.has_dataset(model) else None, model._vec_normalize_env
    is_new = model._has_new_dataset and dataset is not None
    if dataset is not None and normalizer is not None and normalizer.training and (is_new or normalizer.ret_rms.count < 1):
        is_wrapped = not isinstance(model.observation_space, spaces.Dict) and model.policy.action_masking
        _fit_normalizer(normalizer, dataset, is_wrapped)
    if model._has_auto_scale:
        if is_new:
            model._return_scale.forget()
        is_blank = model._return_scale.moments.count == 0
        if is_blank and dataset is not None:
            _fit_scale(model, dataset)
        if (is_blank or model._replay_agreement.is_unmeasured) and model.replay_buffer and model.replay_buffer.size():
            _fit_scale(model, _rewards_of(model.replay_buffer))
    model._has_new_dataset = model._replay_agreement.is_unmeasured = False


def _fit_scale(model: MaxEntAlgorithm, buffer: LoggedBuffer) -> None:
    # The scale applies to rewards that are already normalized.
    unit = model._reward_unit() * model._reward_factor()
    model._return_scale.fit(buffer.past_returns(model.gamma) / unit, buffer.returns(model.gamma) / unit)


def _rewards_of(replay: ReplayBuffer) -> LoggedBuffer:
    """Its episodes, without observations and actions."""
    outcomes, space = read_outcomes(replay), spaces.Box(0, 1, (1,))
    blank = np.zeros((len(outcomes["rewards"]), 1), np.float32)
    columns = blank, blank, outcomes["rewards"], blank, outcomes["terminations"], outcomes["truncations"]
    return LoggedBuffer(columns, space, space, replay.device)


def _fit_normalizer(normalizer: VecNormalize, buffer: LoggedBuffer, is_wrapped: bool) -> None:
    def update(statistics: Any, values: Any) -> None:
        # Where frames are stacked above the normalizer, the newest is last.
        newest = values[(slice(None), 0, *(slice(-size, None) for size in statistics.mean.shape))]
        for start in range(0, len(newest), ROWS_AT_ONCE):
            statistics.update(newest[start : start + ROWS_AT_ONCE].astype(np.float64))

    normalizer.ret_rms.update(buffer.past_returns(normalizer.gamma))
    if normalizer.norm_obs:
        map_parts(update, normalizer.obs_rms, parts(buffer.observations)[0] if is_wrapped else buffer.observations)
