"""Build a model's members from its settings. ``load`` builds them in the same way, and then fills in the saved state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from torch.nn.parameter import is_lazy

from sb3_maxent.algorithms.temperature import adopt_actor, share_temperature
from sb3_maxent.learning.values import SoftValue, Value
from sb3_maxent.networks.actors import Actor
from sb3_maxent.networks.frames import FrameStackExtractor, has_frame_stack
from sb3_maxent.policies import DrQPolicy, MlpLstmPolicy, MlpPolicy, as_maxent_policy

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def network_attribute(name: str) -> Any:
    """SB3's name on the model for one of the policy's networks. Assigning to either changes both."""

    def write(model: MaxEntAlgorithm, network: Any) -> None:
        setattr(model.policy, name, network)
        vars(model)[name] = network
        adopt_actor(model)

    return property(lambda model: getattr(model.policy, name), write)


def _read_policy(model: MaxEntAlgorithm) -> Any:
    if "policy" not in vars(model):
        raise AttributeError("The model has no policy before it is set up.")
    return vars(model)["policy"]


def _assign_policy(model: MaxEntAlgorithm, policy: Any) -> None:
    vars(model)["policy"] = policy
    adopt_actor(model)


policy_attribute: Any = property(_read_policy, _assign_policy)


def weight_shapes(model: MaxEntAlgorithm) -> dict[str, Any]:
    """By the names in the policy's state dict. A lazy layer has no shape yet."""
    state = model.get_parameters()["policy"]
    return {name: None if is_lazy(value) else getattr(value, "shape", None) for name, value in state.items()}


def check_shapes(model: MaxEntAlgorithm) -> None:
    """Refuse networks that were replaced by others than the model's arguments build."""
    built, shapes = model._built_shapes, weight_shapes(model)
    if built is None:
        return
    if names := sorted(built.keys() ^ shapes.keys()) or [name for name in built if built[name] not in (None, shapes[name])]:
        raise ValueError(
            f"The policy's {names[0]} is not as the model's arguments build it, so a checkpoint could not be loaded. Describe "
            "the networks with policy_kwargs, or replace them in a subclass's _setup_model."
        )


def choose_encoder(model: MaxEntAlgorithm) -> None:
    """A new model reads stacked frames as channels. That goes into its arguments, since older files flatten them."""
    kwargs, policy_class = model.policy_kwargs, as_maxent_policy(model.policy_class)
    is_open = "features_extractor_class" not in kwargs and kwargs.get("normalize_images", True)
    # A policy class of the user's may choose an encoder itself.
    is_stock = policy_class.__module__ == MlpPolicy.__module__ and policy_class not in (MlpPolicy, MlpLstmPolicy, DrQPolicy)
    if is_open and is_stock and has_frame_stack(model.observation_space):
        kwargs["features_extractor_class"] = FrameStackExtractor


def build_policy(model: MaxEntAlgorithm) -> None:
    """The networks and their optimizers."""
    model.policy_class = as_maxent_policy(model.policy_class)
    vars(model)["policy"] = model.policy_class(*model._policy_spaces(), model.lr_schedule, **model._policy_arguments())
    model.policy.to(model.device)
    # Properties serve these names. As in SB3, `vars(model)` lists them too.
    vars(model).update(model.policy.named_children())
    model.batch_norm_stats, model.batch_norm_stats_target = model.policy.target_updater.statistics()
    model._added_networks = {}


@contextmanager
def switching_actor(model: MaxEntAlgorithm, actor_class: type[Actor]) -> Iterator[None]:
    """Give the model an untrained actor of this kind, and leave all else as it is. An error inside undoes the switch."""
    previous = model.actor
    with th.random.fork_rng(devices=[]):
        model.policy.use_actor(model.policy.other_actor(actor_class))
    share_temperature(model)
    try:
        yield
    except BaseException:
        model.policy.use_actor(previous)
        raise
    model._built_shapes = model._built_shapes and weight_shapes(model)


def target_value(model: MaxEntAlgorithm) -> Value:
    """The algorithm's part for the next state's value, with or without the entropy bonus."""
    value = model._make_value()
    if model.backup_entropy:
        return value
    if not isinstance(value, SoftValue) or type(value).combine is not SoftValue.combine:
        raise ValueError(f"The entropy cannot be taken out of a {type(value).__name__}. Leave backup_entropy at True.")
    return replace(value, has_entropy=False)


def mend_normalizer(model: MaxEntAlgorithm) -> None:
    """A VecNormalize that was unpickled without an env lacks two attributes, and could not be saved again."""
    if model._normalizer is not None and model._normalizer.venv is None:
        vars(model._normalizer).update(class_attributes={}, returns=np.zeros(model.n_envs))
