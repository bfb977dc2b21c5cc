"""Build a model's members from its settings. ``load`` builds them in the same way, and then fills in the saved state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th

from sb3_maxent.algorithms.temperature import share_temperature
from sb3_maxent.networks.actors import Actor
from sb3_maxent.networks.frames import FrameStackExtractor, has_frame_stack
from sb3_maxent.policies import MlpPolicy
from sb3_maxent.saving.zips import as_maxent_policy

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def network_attribute(name: str) -> Any:
    """SB3's name on the model for one of the policy's networks. Assigning to either changes both."""

    def write(model: MaxEntAlgorithm, network: Any) -> None:
        setattr(model.policy, name, network)
        vars(model)[name] = network

    return property(lambda model: getattr(model.policy, name), write)


def choose_encoder(model: MaxEntAlgorithm) -> None:
    """A new model reads stacked frames as channels. That goes into its arguments, since older files flatten them."""
    kwargs = model.policy_kwargs
    is_open = "features_extractor_class" not in kwargs and kwargs.get("normalize_images", True)
    if (
        is_open
        and has_frame_stack(model.observation_space)
        and not issubclass(as_maxent_policy(model.policy_class), MlpPolicy)
    ):
        kwargs["features_extractor_class"] = FrameStackExtractor


def build_policy(model: MaxEntAlgorithm) -> None:
    """The networks and their optimizers."""
    model.policy_class = as_maxent_policy(model.policy_class)
    model.policy = model.policy_class(*model._policy_spaces(), model.lr_schedule, **model._policy_arguments())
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


def mend_normalizer(model: MaxEntAlgorithm) -> None:
    """A VecNormalize that was unpickled without an env lacks two attributes, and could not be saved again."""
    if model._normalizer is not None and model._normalizer.venv is None:
        vars(model._normalizer).update(class_attributes={}, returns=np.zeros(model.n_envs))
