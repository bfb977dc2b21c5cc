"""Refuse envs whose action masks cannot be obeyed, and get the masks into evaluations."""

import warnings
from collections.abc import Sequence
from functools import partial

from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_maxent.envs.vec_envs import call_on_env, envs_give_masks, has_mask_method, has_time_limit
from sb3_maxent.evaluations import all_callbacks
from sb3_maxent.layout import check_same_order
from sb3_maxent.masks import MASK_KEY, WITHOUT_MASKS, has_mask_key, has_masks, masks_from, offers_masks


def check_gives_masks(env: VecEnv, action_space: spaces.Space) -> None:
    """Refuse an env whose masks cannot be had, or would be misread by a model with this space."""
    check_same_order("The env's action mask", env.action_space, action_space)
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


def check_may_ignore(env: GymEnv, choice: bool | str | None) -> None:
    """Refuse an env with masks for a model without, unless the user chose ``action_masking=False``."""
    if choice is False or not has_masks(env):
        return
    problem = "This env has action masks, but the model was built without, so it would take forbidden actions."
    advice = f"{problem} Build it with this env, or from data with masks. To ignore them, load it with action_masking=False."
    if choice is not None:
        raise ValueError(advice)
    warnings.warn(advice, stacklevel=2)  # A file from before "auto" does not tell whether False was a choice.


def mask_evaluations(evaluations: Sequence[EvalCallback]) -> None:
    """Let ``predict`` ask each evaluation's env for its masks, also if the user's code lies between."""
    if not all(offers_masks(evaluation.eval_env) for evaluation in evaluations):
        raise ValueError("The evaluation env lacks the method action_masks(). Build it like the training env.")
    for member in (each for evaluation in evaluations for each in all_callbacks(evaluation)):
        vars(member)["on_step"] = partial(_step_with_own_masks, member)


def _step_with_own_masks(callback: BaseCallback) -> bool:
    with masks_from(callback.eval_env if isinstance(callback, EvalCallback) else None):
        return type(callback).on_step(callback)
