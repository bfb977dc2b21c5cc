"""``action_masking``: get the envs' masks into acting, into replay and into evaluations."""

from __future__ import annotations

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_normalize

from sb3_maxent.acting.normalization import view_of
from sb3_maxent.algorithms.drop_in import all_callbacks
from sb3_maxent.envs.vec_envs import (
    FINAL_MASK,
    call_on_env,
    envs_give_masks,
    has_mask_method,
    has_time_limit,
    report_final_masks,
)
from sb3_maxent.layout import check_same_order
from sb3_maxent.masks import (
    MASK_KEY,
    WITHOUT_MASKS,
    checked_masks,
    has_mask_key,
    has_masks,
    masks_from,
    offers_masks,
    space_with_masks,
    with_masks,
)
from sb3_maxent.observations import PLAIN_KEY
from sb3_maxent.spaces import make_codec

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def resolve(model: MaxEntAlgorithm) -> None:
    """Replace ``"auto"`` by whether there are masks. A file from before that argument has networks without them."""
    is_loading = model._overridden is not None
    if not is_loading or "action_masking" in model._overridden:  # type: ignore[operator]
        model._masking_choice = model.action_masking
    if model.action_masking == "auto":
        is_discrete = make_codec(model.action_space).discrete is not None
        model.action_masking = not is_loading and is_discrete and _finds_masks(model)


def _finds_masks(model: MaxEntAlgorithm) -> bool:
    if model.env is not None:
        return has_masks(model.env)
    return has_mask_key(model.observation_space) or (model._held.opened is not None and model._held.opened.has_masks)


def check_env(model: MaxEntAlgorithm) -> None:
    """Refuse an env whose masks cannot be had, or would be misread."""
    if (env := model.env) is None or not model.action_masking:
        return
    check_same_order("The env's action mask", env.action_space, model.action_space)
    if envs_give_masks(env) and not call_on_env(env, 0, has_mask_method):
        raise ValueError(f"The env's action_masks must be a method that returns the mask. {WITHOUT_MASKS}")
    if has_mask_key(env.observation_space):
        normalizer = unwrap_vec_normalize(env)
        if normalizer is not None and normalizer.norm_obs and MASK_KEY in (normalizer.norm_obs_keys or ()):
            raise ValueError(f"VecNormalize would normalize the {MASK_KEY!r}. Name only the other keys in its norm_obs_keys.")
    elif not offers_masks(env):
        raise ValueError(f"action_masking needs envs with the method action_masks(), or a Dict observation with {MASK_KEY!r}.")
    elif not envs_give_masks(env) and has_time_limit(env):
        raise ValueError(
            "A time limit's last state needs its mask too, but a VecEnv wrapper can be asked only after the reset. Give each "
            f"env the method action_masks(), or make the mask the entry {MASK_KEY!r} of a Dict observation. {WITHOUT_MASKS}"
        )


def check_may_ignore(model: MaxEntAlgorithm, env: GymEnv | None) -> None:
    """Before a model without masks acts in an env: refuse if that has some, unless the user chose to ignore them."""
    if model.action_masking or model._masking_choice is False or env is None or not has_masks(env):
        return
    problem = "This env has action masks, but the model was built without, so it would take forbidden actions."
    advice = f"{problem} Build it with this env, or from data with masks. To ignore them, load it with action_masking=False."
    if model._masking_choice is not None:
        raise ValueError(advice)
    warnings.warn(advice, stacklevel=2)  # A file from before "auto" does not tell whether False was a choice.


def _adds_masks(model: MaxEntAlgorithm) -> bool:
    """Whether the model asks the envs for their masks, and so has to add them to what replay holds."""
    return model.policy.action_masking and not has_mask_key(model.observation_space)


def replay_space(model: MaxEntAlgorithm) -> spaces.Space:
    """The space of the observations in replay."""
    codec: Any = model.policy.codec.discrete
    return space_with_masks(model.observation_space, codec) if model.action_masking else model.observation_space


def replay_normalizer(model: MaxEntAlgorithm) -> VecNormalize | None:
    """
    The env's normalization, or without an env the one that was saved.

    For an observation that has become a dictionary by getting a mask, it is a view of that.
    """
    normalizer = model._active_normalizer if model.env is None else model._env_normalizer
    if not _adds_masks(model) or normalizer is None or not normalizer.norm_obs or isinstance(normalizer.obs_rms, dict):
        return normalizer
    return view_of(normalizer, obs_rms={PLAIN_KEY: normalizer.obs_rms}, norm_obs_keys=[PLAIN_KEY])


def start(model: MaxEntAlgorithm, starts_new_episodes: bool) -> None:
    """Before ``learn`` collects, and after it has reset the envs."""
    if model.action_masking != model.policy.action_masking:
        raise ValueError("action_masking shapes the networks, so it cannot be changed later. Pass it to the constructor.")
    model._asks_for_masks, model._masks_after_step = model.policy.action_masking and offers_masks(model.env), None  # type: ignore[arg-type]
    if _adds_masks(model) and envs_give_masks(model.env):  # type: ignore[arg-type]
        report_final_masks(model.env)  # type: ignore[arg-type]
    # The env may have been used since, and a forbidden action is worse than a stale observation.
    if _adds_masks(model) or (model.action_masking and starts_new_episodes):
        model._last_masks = _read(model, model._last_obs)


def ask_envs(model: MaxEntAlgorithm) -> np.ndarray | None:
    """What the envs' ``action_masks()`` give now, if the model obeys that."""
    return get_action_masks(model.env) if model._asks_for_masks else None  # type: ignore[arg-type]


def _read(model: MaxEntAlgorithm, obs: Any) -> np.ndarray:
    check = partial(checked_masks, n_rows=model.n_envs, codec=model.policy.codec.discrete)  # type: ignore[arg-type]
    asked, model._masks_after_step = model._masks_after_step, None
    asked = ask_envs(model) if asked is None else asked
    masks = check(asked if _adds_masks(model) else obs[MASK_KEY])
    if not _adds_masks(model) and asked is not None and (masks != check(asked)).any():
        raise ValueError(f"The env's action_masks() and its observation's {MASK_KEY!r} differ. Make them one, or drop either.")
    return masks


class MaskedSteps(NamedTuple):
    """Takes a step as the replay buffer would, and hands it on with the masks (n_envs, M) of both its states."""

    buffer: Any
    masks: np.ndarray
    next_masks: np.ndarray

    def add(self, obs: Any, next_obs: Any, *others: Any) -> None:
        self.buffer.add(with_masks(obs, self.masks), with_masks(next_obs, self.next_masks), *others)


def advance(model: MaxEntAlgorithm, buffer: Any, new_obs: Any, dones: np.ndarray, infos: list[dict[str, Any]]) -> Any:
    """After a step of the envs: read their new masks, and return what the step is to be added to."""
    if not model.action_masking:
        return buffer
    masks, model._last_masks = model._last_masks, _read(model, new_obs)
    next_masks = model._last_masks.copy()
    for index in dones.nonzero()[0]:
        next_masks[index] = _final_mask(model, infos[index])
    return MaskedSteps(buffer, masks, next_masks)  # type: ignore[arg-type]


def _final_mask(model: MaxEntAlgorithm, info: dict[str, Any]) -> Any:
    if not info.get("TimeLimit.truncated", False):
        return True  # No value is needed after a termination, where an env may allow nothing.
    if _adds_masks(model) and FINAL_MASK not in info:
        raise ValueError(
            f"The VecEnv or a wrapper has cut an episode short. It must give the last mask as info[{FINAL_MASK!r}]."
        )
    mask = info[FINAL_MASK] if _adds_masks(model) else info["terminal_observation"][MASK_KEY]
    return checked_masks(mask, 1, model.policy.codec.discrete)[0]  # type: ignore[arg-type]


def mask_evaluations(model: MaxEntAlgorithm, callback: BaseCallback) -> None:
    """Check each evaluation's env before training is spent. ``predict`` asks it also if the user's code lies between."""
    evaluations = [each for each in all_callbacks(callback) if isinstance(each, EvalCallback)]
    for evaluation in evaluations:
        check_may_ignore(model, evaluation.eval_env)
    if not _adds_masks(model):
        return
    if not all(offers_masks(evaluation.eval_env) for evaluation in evaluations):
        raise ValueError("The evaluation env lacks the method action_masks(). Build it like the training env.")
    for member in (each for evaluation in evaluations for each in all_callbacks(evaluation)):
        vars(member)["on_step"] = partial(_step_with_own_masks, member)


def _step_with_own_masks(callback: BaseCallback) -> bool:
    with masks_from(callback.eval_env if isinstance(callback, EvalCallback) else None):
        return type(callback).on_step(callback)
