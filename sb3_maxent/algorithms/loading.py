"""Bring a saved model or its parameters back whole, from our zips and from those of any version of SB3's SAC."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.sac.sac import SAC as SB3SAC

from sb3_maxent.acting.normalization import continue_statistics
from sb3_maxent.algorithms import arguments, building, hybrid, temperature
from sb3_maxent.checks import named_arguments
from sb3_maxent.errors import ParameterMismatchError
from sb3_maxent.layout import key_order
from sb3_maxent.policies import MaxEntPolicy
from sb3_maxent.saving.zips import Parameters, fitting_parameters, named_as_in, read_parameters, unmasked_errors, unwrapped

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm

# SB3's `load` treats these in its own way.
NOT_ASSIGNED = {"policy", "env", "device", "policy_kwargs"}


def load(
    cls: type[MaxEntAlgorithm], sb3_load: Callable[..., Any], path: Any, options: dict[str, Any], overrides: dict[str, Any]
) -> Any:
    """
    :param cls: The class to load
    :param sb3_load: Its inherited ``load``
    :param path: The zip
    :param options: The named arguments of SB3's ``load``
    :param overrides: The attributes to change
    """
    custom_objects = options["custom_objects"] or {}
    # SB3 drops the custom objects that the file has no entry for, as an older file has none for a newer argument.
    assigned = set(cls.argument_names()) - NOT_ASSIGNED
    overrides = {name: value for name, value in custom_objects.items() if name in assigned} | overrides
    try:
        with unmasked_errors():
            model = sb3_load(path, **options, **overrides, _overridden=frozenset(overrides))
    except ValueError as error:
        if (model := _load_as_sb3(cls, path, options, overrides)) is None:
            raise
        warnings.warn(f"This zip of SB3's opens as SB3's own SAC, because ours cannot hold it. {error}", stacklevel=3)
        return model
    temperature.settle_loaded(model, is_given="ent_coef" in vars(model).pop("_overridden"))
    model._built_shapes = building.weight_shapes(model)
    arguments.check_normalization(model, model.env)
    if model.env is not None:
        continue_statistics(model._vec_normalize_env, model._normalizer)
    return model


def _load_as_sb3(cls: type, path: Any, options: dict[str, Any], overrides: dict[str, Any]) -> BaseAlgorithm | None:
    """SB3's model, if SB3 wrote the file and nothing of ours is asked for. It accepts more spaces and policies."""
    own_arguments = set(cls.argument_names()) - set(named_arguments(SB3SAC.__init__))  # type: ignore[attr-defined]
    if (cls.__module__, cls.__name__) != ("sb3_maxent.algorithms.sac", "SAC") or own_arguments & overrides.keys():
        return None
    try:
        model = SB3SAC.load(path, **options, **overrides)
    except Exception:
        return None
    is_sb3s = isinstance(model.policy, SACPolicy) and not isinstance(model.policy, MaxEntPolicy)
    return model if is_sb3s else None


def translate_sb3_settings(model: MaxEntAlgorithm) -> None:
    """Values that SB3 itself wrote into a zip are not the user's, and so are not held against them."""
    if model._overridden is None:
        return
    n_episodes = vars(model).pop("n_episodes_rollout", -1)
    if model.train_freq == -1:  # Before SB3 1.0, this stood for rollouts of whole episodes.
        model.train_freq = (max(n_episodes, 1), "episode")
    has_n_steps = model.n_steps != 1 or "n_steps" in model._overridden
    if model.replay_buffer_class is NStepReplayBuffer and has_n_steps and "gamma" in model.replay_buffer_kwargs:
        kept = {name: value for name, value in model.replay_buffer_kwargs.items() if name not in ("n_steps", "gamma")}
        model.replay_buffer_class, model.replay_buffer_kwargs = None, kept


def get_parameters(model: MaxEntAlgorithm) -> dict[str, dict]:
    """The state dicts of the networks and their optimizers, by name. α and the keys' order travel in the optimizers'."""
    temperature.share_temperature(model)
    hybrid.follow_setting(model)
    params = {name: unwrapped(state) for name, state in BaseAlgorithm.get_parameters(model).items()}
    if "ent_coef_optimizer" in params:
        params["ent_coef_optimizer"]["log_ent_coef"] = model.log_ent_coef.detach()
    if "critic.optimizer" in params and (order := _key_order(model)):
        params["critic.optimizer"]["key_order"] = order
    return params


def _key_order(model: MaxEntAlgorithm) -> list[str]:
    """The networks read and write the parts of a ``Dict`` side by side, in this order. Other spaces have no parts."""
    paths = [*key_order(model.policy.observation_space), *key_order(model.policy.action_space)]
    return ["/".join(map(str, path)) for path in paths if path]


def _check_key_order(model: MaxEntAlgorithm, params: dict[str, Any]) -> None:
    ours = _key_order(model)
    theirs = params.get("critic.optimizer", {}).get("key_order", ours)
    if theirs != ours and sorted(theirs) == sorted(ours):
        raise ParameterMismatchError(
            f"The saved networks have the keys {theirs}, in this order, but here they are {ours}. Their entries would be "
            "mixed up. Use load, or give gymnasium.spaces.Dict a list of pairs in the saved order."
        )


def set_parameters(
    model: MaxEntAlgorithm, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
) -> None:
    """
    Take over the networks, the optimizers and a learned temperature of another model.

    :param load_path_or_dict: Its zip, or what its ``get_parameters`` returned
    :param exact_match: Whether every network and optimizer must be there
    :param device: PyTorch device
    """
    source: Parameters = read_parameters(load_path_or_dict, device)
    _check_key_order(model, source)
    is_loading, params = model._overridden is not None, fitting_parameters(model, source, exact_match)
    ent_coef = temperature.saved_ent_coef(source, source.variables)
    if is_loading:
        temperature.make_room_for_saved(model, was_learned="ent_coef_optimizer" in params)
    elif not model._temperature.is_learned:
        params.pop("ent_coef_optimizer", None)
    elif ent_coef is not None:
        # The source's temperature may be fixed, and so have no optimizer.
        params.setdefault("ent_coef_optimizer", model.ent_coef_optimizer.state_dict())
    temperature.share_temperature(model)
    BaseAlgorithm.set_parameters(model, named_as_in(model, params), exact_match, device)  # type: ignore[arg-type]
    # An optimizer without state shows that the source has never trained.
    if not is_loading and "policy" in source and source.get("critic.optimizer", {"state": True})["state"]:
        model._has_borrowed_weights = True
    if not is_loading and ent_coef is not None:
        temperature.take_over(model, ent_coef)
