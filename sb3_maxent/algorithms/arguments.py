"""Checks of the arguments that all algorithms share. ``load`` sets them after construction, so they are attributes here."""

import warnings
from contextlib import suppress
from typing import Any

import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_maxent.acting.normalization import check_wrapper_order
from sb3_maxent.algorithms.shell import Shell
from sb3_maxent.checks import (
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
from sb3_maxent.networks.actors import BoltzmannActor, unwrapped
from sb3_maxent.networks.mlp import supports_bf16
from sb3_maxent.spaces import HybridCodec, check_observation_space, make_codec

FLAGS = ("optimize_memory_usage", "prioritized_replay", "use_sde", "use_sde_at_warmup")
# From this many envs on, one update per step is so few that it is likely an oversight.
MANY_ENVS = 16
CLIPPED_VALUES = "With n_atoms, values are clipped to [-5, 5]. Set reward_scale='auto' to fit them in."


def check_shared_arguments(model: Any) -> None:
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
    check_number("recency", model.recency, low=0)
    check_number("bc_weight", model.bc_weight, low=0)
    check_number("dataset_share", model.dataset_share, 0, 1)
    model.gradient_steps = check_count("gradient_steps", model.gradient_steps, low=-1)
    model.sde_sample_freq = check_count("sde_sample_freq", model.sde_sample_freq, low=-1)
    model.precision = check_choice("precision", model.precision, ("float32", "bf16"))
    for name in ("compile", "action_masking", "backup_entropy"):
        setattr(model, name, flag_or_auto(name, getattr(model, name)))
    model.reward_scale = _checked_reward_scale(_default_scale(model) if model.reward_scale is None else model.reward_scale)
    check_rate("learning_rate", model.learning_rate)
    if model.critic_learning_rate is not None:
        check_rate("critic_learning_rate", model.critic_learning_rate)
    if model.max_grad_norm is not None:
        check_number("max_grad_norm, unless None,", model.max_grad_norm, 0, ends="()")
    _check_train_freq(model)
    is_large = isinstance(model.reward_scale, str) and auto_number(model.reward_scale) > 1
    if model.policy_kwargs.get("n_atoms") and is_large:
        warnings.warn(CLIPPED_VALUES, stacklevel=2)


def _checked_reward_scale(value: Any) -> float | str:
    """``reward_scale`` in its standard form: a number, or text if it is automatic."""
    if not (isinstance(value, str) and value.lower().startswith("auto")):
        return check_number("reward_scale, unless 'auto',", value, 0, ends="()")
    with suppress(ValueError):
        check_number("reward_scale", auto_number(value.lower()), 0, ends="()")
        return value.lower()
    raise ValueError(f"reward_scale must be a number, 'auto', or 'auto_10' with a positive size of returns, not {value!r}.")


def _default_scale(model: Shell) -> float:
    if model.policy_kwargs.get("n_atoms") and not getattr(model.get_vec_normalize_env(), "norm_reward", False):
        raise ValueError(f"{CLIPPED_VALUES} If you know how large the returns are, a number will do too.")
    return 1.0


def check_features(model: Shell, is_loading: bool) -> None:
    """Refuse what the built policy or the algorithm would ignore or get wrong."""
    if not model.has_all_features and (features := special_features(model)):
        advice = f" {WITHOUT_MASKS}" if model.action_masking else ""
        raise ValueError(f"{type(model).__name__} cannot work with {' or '.join(features)}. SAC and SQL can.{advice}")
    if model.policy.is_recurrent:
        model.owners.replay.windows(None, share=1)
    model.owners.replay.shifts()
    # A saved model must open, whatever was assigned to it.
    if not is_loading and (problem := unused_settings(model)):
        raise ValueError(problem)


def unused_settings(model: Shell) -> str | None:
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


def check_data_settings(model: Any) -> None:
    """Refuse settings for logged data that would have no effect."""
    owners = model.owners
    uses = {"bc_weight": model.bc_weight, "offline_updates": model.offline_updates}
    uses["bc_updates"] = model.bc_updates > owners.trainer.n_updates
    uses |= {"dataset_share": model.dataset_share != 0.5, type(model).__name__: model.needs_dataset}
    if not owners.replay.has_dataset and (name := next(filter(uses.get, uses), None)):
        raise ValueError(f"{name} needs a dataset. Pass dataset=, or in the Zoo --hyperparams dataset:PATH.")
    actor = unwrapped(model.actor)
    if (model.bc_weight or model.bc_updates) and (not actor.has_density or isinstance(actor, BoltzmannActor)):
        raise ValueError(f"Cloning needs an actor with a density and weights, which {type(actor).__name__} is not. Use SAC.")


def special_features(model: Shell) -> list[str]:
    """Those of the model's features that only ``SAC`` and ``SQL`` have."""
    found = {
        "a recurrent policy": model.policy.is_recurrent,
        "action_masking": model.action_masking,
        "Dict or Tuple actions": isinstance(model.action_space, spaces.Dict | spaces.Tuple),
    }
    return [name for name, is_used in found.items() if is_used]


def _check_train_freq(model: Any) -> None:
    if not isinstance(model.train_freq, TrainFreq):
        count, unit = model.train_freq if isinstance(model.train_freq, (tuple, list)) else (model.train_freq, "step")
        unit = check_choice("The unit of train_freq", unit, ("step", "episode"))
        model.train_freq = TrainFreq(check_count("train_freq", count), TrainFrequencyUnit(unit))
    if model.n_envs > 1 and model.train_freq.unit.value == "episode":
        raise ValueError("train_freq can count episodes only with one env. Give it in steps.")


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


def check_normalization(model: Shell, env: Any) -> None:
    """Refuse an env that normalizes what the policy needs raw."""
    normalizer = unwrap_vec_normalize(env)
    normalizes = normalizer is not None and (normalizer.norm_obs or normalizer.norm_reward)
    if normalizes and getattr(model.policy, "reads_raw_observations", False):
        raise ValueError(
            "A composed model applies its parents' normalization itself, and needs raw observations and rewards. "
            "Pass the env without VecNormalize; in the Zoo, add --hyperparams normalize:False."
        )


def check_collecting(model: Any) -> None:
    """Before ``learn`` collects: refuse what it would ignore, and say what the settings may not be meant to do."""
    if model.action_masking != model.policy.action_masking:
        raise ValueError("action_masking shapes the networks, so it cannot be changed later. Pass it to the constructor.")
    if problem := unused_settings(model):
        warnings.warn(problem, stacklevel=4)
    if model.n_envs >= MANY_ENVS and model.gradient_steps == 1:
        warnings.warn(
            f"With {model.n_envs} envs, gradient_steps=1 makes at most one update for every {model.n_envs} transitions, which "
            "learns slowly. Raise it, or pass gradient_steps=-1 for one update per transition.",
            stacklevel=4,
        )
