"""
Find the evaluations among callbacks, and what ``evaluate_policy`` knows and does not pass to ``predict``.

SB3's function passes no action masks, and sb3-contrib's drops a recurrent policy's state. Both are imported by name, so
they cannot be wrapped, and ``predict`` reads their variables. Should those change, nothing is found, and it refuses.
"""

import sys
from types import FrameType
from typing import Any

from sb3_contrib.common.maskable import evaluation as maskable_evaluation
from stable_baselines3.common import evaluation
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.masks import masked_env

_SB3, _CONTRIB = evaluation.evaluate_policy.__code__, maskable_evaluation.evaluate_policy.__code__


def played_env(obs: Any) -> GymEnv | None:
    """The env that these observations come from: that of ``evaluate_policy``, or else that of ``masks_from``."""
    return _variables(obs).get("env") or masked_env.get()


def begins_evaluation(obs: Any) -> bool:
    """Whether these are the first observations of a call of ``evaluate_policy``."""
    variables = _variables(obs)
    return "env" in variables and "rewards" not in variables


def dropped_state(obs: Any) -> Any:
    """The state that sb3-contrib's ``evaluate_policy`` got at its last step, if it asks about these observations."""
    return _variables(obs).get("state")


def _variables(obs: Any) -> dict[str, Any]:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not _SB3 and frame.f_code is not _CONTRIB:
        frame = frame.f_back
    # Its callback may ask about other observations.
    return frame.f_locals if frame is not None and frame.f_locals.get("observations") is obs else {}


def all_callbacks(callback: BaseCallback | None, with_lists: bool = False) -> list[BaseCallback]:
    """Return ``callback`` and those nested in it, by default without the lists that merely hold them."""
    if callback is None:
        return []
    members: list[Any] = []
    if isinstance(callback, CallbackList):
        members = callback.callbacks
    elif isinstance(callback, EventCallback):
        members = [callback.callback, getattr(callback, "callback_on_new_best", None)]
    nested = [each for member in members for each in all_callbacks(member, with_lists)]
    return nested if isinstance(callback, CallbackList) and not with_lists else [callback, *nested]


def evaluations_in(callback: BaseCallback | None) -> list[EvalCallback]:
    """Those of them that evaluate."""
    return [each for each in all_callbacks(callback) if isinstance(each, EvalCallback)]
