"""Checks of the arguments that all algorithms share. ``load`` sets them after construction, so they are attributes here."""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any

import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_maxent.acting.normalization import check_wrapper_order
from sb3_maxent.algorithms.reward_scaling import checked_reward_scale
from sb3_maxent.checks import (
    LIMITS,
    auto_number,
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_rate,
    constructor_parameters,
    flag_or_auto,
)
from sb3_maxent.masks import WITHOUT_MASKS
from sb3_maxent.networks.mlp import supports_bf16
from sb3_maxent.spaces import HybridCodec, check_observation_space, make_codec

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm

FLAGS = ("optimize_memory_usage", "prioritized_replay", "use_sde", "use_sde_at_warmup", "backup_entropy")
# The transitions of one window are alike, so a batch needs several however long they are.
FEWEST_WINDOWS = 16
CLIPPED_VALUES = "With n_atoms, values are clipped to [-5, 5]. Set reward_scale='auto' to fit them in."


def check_shared_arguments(model: MaxEntAlgorithm) -> None:
    """Refuse meaningless values, and put the others into their standard form."""
    for name in ("buffer_size", "batch_size", "n_steps", "target_update_interval", "policy_delay"):
        setattr(model, name, check_count(name, getattr(model, name)))
    for name in ("tau", "gamma", "action_smoothing"):
        check_number(name, getattr(model, name), 0, 1)
    for name in FLAGS:
        check_flag(name, getattr(model, name))
    model.learning_starts = check_count("learning_starts", model.learning_starts, low=0)
    model.bc_updates = check_count("bc_updates", model.bc_updates, low=0)
    if model.offline_updates != "all":
        model.offline_updates = check_count("offline_updates, unless 'all',", model.offline_updates, low=0)
    check_number("bc_weight", model.bc_weight, low=0)
    check_number("dataset_share", model.dataset_share, 0, 1, ends="(]")
    model.gradient_steps = check_count("gradient_steps", model.gradient_steps, low=-1)
    model.sde_sample_freq = check_count("sde_sample_freq", model.sde_sample_freq, low=-1)
    model.precision = check_choice("precision", model.precision, ("float32", "bf16"))
    model.compile = checked_compile(model.compile)
    model.action_masking = flag_or_auto("action_masking", model.action_masking)
    model.reward_scale = checked_reward_scale(_default_scale(model) if model.reward_scale is None else model.reward_scale)
    check_rate("learning_rate", model.learning_rate)
    if model.critic_learning_rate is not None:
        check_rate("critic_learning_rate", model.critic_learning_rate)
    if model.max_grad_norm is not None:
        check_number("max_grad_norm, unless None,", model.max_grad_norm, 0, ends="()")
    _check_train_freq(model)
    is_large = isinstance(model.reward_scale, str) and auto_number(model.reward_scale) > 1
    if model.policy_kwargs.get("n_atoms") and is_large:
        warnings.warn(CLIPPED_VALUES, stacklevel=2)


def _default_scale(model: MaxEntAlgorithm) -> float:
    if model.policy_kwargs.get("n_atoms") and not getattr(model._vec_normalize_env, "norm_reward", False):
        raise ValueError(f"{CLIPPED_VALUES} If you know how large the returns are, a number will do too.")
    return 1.0


def check_features(model: MaxEntAlgorithm) -> None:
    """Refuse what the built policy or the algorithm would ignore or get wrong."""
    if not model._has_all_features and (features := special_features(model)):
        advice = f" {WITHOUT_MASKS}" if model.action_masking else ""
        raise ValueError(f"{type(model).__name__} cannot work with {' or '.join(features)}. SAC and SQL can.{advice}")
    if model.policy.is_recurrent:
        n_windows(model)
    # A saved model must open, whatever was assigned to it.
    if model._overridden is None and (problem := unused_settings(model)):
        raise ValueError(problem)


def unused_settings(model: MaxEntAlgorithm) -> str | None:
    """Say which of the model's settings are for a kind of policy that it does not have, if any."""
    defaults, is_hybrid = constructor_parameters(type(model)), isinstance(model.policy.codec, HybridCodec)
    for names, is_used, purpose in (
        (("n_windows", "window_length", "burn_in"), model.policy.is_recurrent, "a recurrent policy, such as MlpLstmPolicy"),
        (("discrete_ent_coef", "discrete_target_entropy"), is_hybrid, "actions with a discrete and a continuous part"),
    ):
        for name in () if is_used else names:
            if name in defaults and getattr(model, name) != defaults[name].default:
                return f"{name} has no effect without {purpose}. Leave it out."
    return None


def n_windows(model: MaxEntAlgorithm) -> int:
    """The number of windows in a batch. With too few for its size, a batch would only repeat transitions."""
    length, burn_in = check_count("window_length", model.window_length), check_count("burn_in", model.burn_in, low=0)
    count = (
        max(FEWEST_WINDOWS, math.ceil(model.batch_size / length))
        if model.n_windows is None
        else check_count("n_windows", model.n_windows)
    )
    if count * (length + burn_in) > LIMITS["batch_size"]:
        raise ValueError(f"n_windows · (window_length + burn_in) is over the limit of {LIMITS['batch_size']:,}.")
    return count


def special_features(model: MaxEntAlgorithm) -> list[str]:
    """Those of the model's features that only ``SAC`` and ``SQL`` have."""
    found = {
        "a recurrent policy": model.policy.is_recurrent,
        "action_masking": model.action_masking,
        "Dict or Tuple actions": isinstance(model.action_space, spaces.Dict | spaces.Tuple),
    }
    return [name for name, is_used in found.items() if is_used]


def _check_train_freq(model: MaxEntAlgorithm) -> None:
    if not isinstance(model.train_freq, TrainFreq):
        count, unit = model.train_freq if isinstance(model.train_freq, (tuple, list)) else (model.train_freq, "step")
        model.train_freq = (
            check_count("train_freq", count),
            check_choice("The unit of train_freq", unit, ("step", "episode")),
        )
        model._convert_train_freq()
    if model.n_envs > 1 and model.train_freq.unit.value == "episode":  # type: ignore[attr-defined]
        raise ValueError("train_freq can count episodes only with one env. Give it in steps.")


def checked_compile(value: Any) -> bool | str:
    """``compile`` in its standard form."""
    return flag_or_auto("compile", value)


def usable_dtype(precision: str, device: th.device) -> th.dtype:
    """The type of the updates' hidden products."""
    if precision == "bf16" and not supports_bf16(device):
        warnings.warn(f"This {device.type} device has no bf16 arithmetic, so training uses float32.", stacklevel=2)
        return th.float32
    return th.bfloat16 if precision == "bf16" else th.float32


def check_env(env: Any) -> None:
    """Refuse what SB3 would answer with an assertion, or with a misleading error."""
    if isinstance(env, VectorEnv):
        raise ValueError(
            "SB3 cannot train on Gymnasium's vector envs, which gymnasium.make_vec builds. Use "
            "stable_baselines3.common.env_util.make_vec_env(env_id, n_envs) instead."
        )
    if isinstance(getattr(env, "observation_space", None), spaces.Space):
        check_observation_space(env.observation_space)
        make_codec(env.action_space)
    check_wrapper_order(env, unwrap_vec_normalize(env))


def check_normalization(model: MaxEntAlgorithm, env: Any) -> None:
    """Refuse an env that normalizes what the policy needs raw."""
    normalizer = unwrap_vec_normalize(env)
    normalizes = normalizer is not None and (normalizer.norm_obs or normalizer.norm_reward)
    if normalizes and getattr(model.policy, "reads_raw_observations", False):
        raise ValueError(
            "A composed model applies its parents' normalization itself, and needs raw observations and rewards. "
            "Pass the env without VecNormalize; in the Zoo, add --hyperparams normalize:False."
        )
