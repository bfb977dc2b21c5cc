"""``reward_scale="auto"`` and a ``VecNormalize`` follow the envs' steps. Here they learn of data that came in otherwise."""

from __future__ import annotations

from copy import copy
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
# Returns that are off by less than this are still of order one.
TOLERATED_FACTOR = 4


def follow_data(model: MaxEntAlgorithm) -> None:
    """Before training: take in a dataset or a replay buffer that the statistics have not seen."""
    logged.check_settings(model)
    dataset, normalizer = logged.reopen(model) if logged.has_dataset(model) else None, model._vec_normalize_env
    is_new = model._has_new_dataset and dataset is not None
    if dataset is not None and normalizer is not None and normalizer.training and (is_new or normalizer.ret_rms.count < 1):
        is_wrapped = not isinstance(model.observation_space, spaces.Dict) and model.policy.action_masking
        _fit_normalizer(normalizer, dataset, is_wrapped)
    has_other_rewards = model._has_new_dataset or model._replay_agreement.is_unmeasured
    if model._has_auto_scale and (has_other_rewards or model._return_scale.moments.count == 0):
        _measure_scale(model, dataset, is_new)
    model._has_new_dataset = model._replay_agreement.is_unmeasured = False


def _measure_scale(model: MaxEntAlgorithm, dataset: LoggedBuffer | None, is_new_dataset: bool) -> None:
    """The critics' values are in the old scale, so that stays if it suits the data, as it does a model's own saved replay."""
    replay, old, new = model.replay_buffer, model._return_scale, copy(model._return_scale)
    # The scale applies to rewards that are already normalized.
    unit = model._reward_unit() * model._reward_factor()
    new.forget()
    for buffer in filter(None, [dataset, _rewards_of(replay) if replay is not None and replay.size() > 0 else None]):
        new.fit(buffer.past_returns(model.gamma) / unit, buffer.returns(model.gamma) / unit)
    suits = old.moments.count > 0 and 1 / TOLERATED_FACTOR < new.factor / old.factor < TOLERATED_FACTOR
    if is_new_dataset or (new.moments.count > 0 and not suits):
        model._return_scale = new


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
