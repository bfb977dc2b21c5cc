"""
Others may play in the training env, between calls of ``learn`` or from a callback. The last observation is stale then, and
would make a transition that never happened. So training goes on with a new episode.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback

from sb3_maxent.algorithms import masking
from sb3_maxent.envs.vec_envs import Trace, share_an_env
from sb3_maxent.evaluations import played_env
from sb3_maxent.observations import map_parts
from sb3_maxent.saving.failures import running_state

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def drop_stale_observation(model: MaxEntAlgorithm) -> None:
    """Forget the last observation if others have used the envs since."""
    if model._env_trace is not None and not model._env_trace.is_current():
        model._last_obs = None


@contextmanager
def using_envs(model: MaxEntAlgorithm) -> Iterator[None]:
    """Inside, the model moves its envs itself. Afterwards it notes where it left them."""
    drop_stale_observation(model)
    model._env_trace = None
    try:
        yield
    finally:
        drop_stale_observation(model)
        model._env_trace = Trace(model.env)  # type: ignore[arg-type]


def notice_playing(model: MaxEntAlgorithm, obs: Any, episode_start: Any) -> None:
    """Where an evaluation begins, check its env's masks. It may be the training env, of a kind that shows no trace."""
    if episode_start is None or not np.all(episode_start) or (model._run.call is not None and model._run.call.is_acting):
        return
    if (env := played_env(obs)) is not None:
        masking.check_may_ignore(model, env)
        if model.env is not None and share_an_env(env, model.env):
            model._env_trace = Trace(model.env, is_quick=True)
            model._env_trace.is_spoilt = True


def watched(model: MaxEntAlgorithm, callback: BaseCallback) -> Any:
    """What a rollout is to call in place of the callback."""
    is_empty = type(callback) is ConvertCallback and callback.callback is None
    return callback if is_empty else _Watched(model, callback)


class _Watched:
    """Callbacks run before their step is stored. If they play in its env, this puts back what storing the step needs."""

    def __init__(self, model: MaxEntAlgorithm, callback: BaseCallback) -> None:
        self.model, self.callback = model, callback
        self.on_rollout_start, self.on_rollout_end = callback.on_rollout_start, callback.on_rollout_end

    def update_locals(self, variables: dict[str, Any]) -> None:
        self.new_obs = variables["new_obs"]
        self.callback.update_locals(variables | {"callback": self.callback})

    def on_step(self) -> bool:
        model, normalizer = self.model, self.model._vec_normalize_env
        # VecFrameStack gives out an array that its reset clears.
        obs, masks, statistics = map_parts(np.copy, self.new_obs), masking.ask_envs(model), running_state(normalizer)
        model._env_trace = Trace(model.env, is_quick=True)  # type: ignore[arg-type]
        goes_on = self.callback.on_step()
        if model._env_trace is not None and not model._env_trace.is_current():
            map_parts(np.copyto, self.new_obs, obs)
            model._masks_after_step = masks
            if normalizer is not None:
                vars(normalizer).update(statistics)
        return goes_on
