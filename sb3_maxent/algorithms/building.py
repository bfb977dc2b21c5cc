"""Build a model's members from its settings. ``load`` builds them in the same way, and then fills in the saved state."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch as th

from sb3_maxent.buffers import make_replay_buffer
from sb3_maxent.learning.temperature import Temperature, parse_target_entropy
from sb3_maxent.networks.actors import Actor, TemperedActor
from sb3_maxent.saving.zips import as_maxent_policy

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def build_policy(model: MaxEntAlgorithm) -> None:
    """The networks and their optimizers."""
    model.policy_class = as_maxent_policy(model.policy_class)
    model.policy = model.policy_class(*model._policy_spaces(), model.lr_schedule, **model._policy_arguments())
    model.policy.to(model.device)
    # As in SB3, the model has its own names for the networks: actor, critic, critic_target, ...
    vars(model).update(model.policy.named_children())
    model.batch_norm_stats, model.batch_norm_stats_target = model.policy.target_updater.statistics()
    model._added_networks = {}


def build_temperature(model: MaxEntAlgorithm) -> None:
    """The one owner of α, which the model's attributes and SQL's actors then read."""
    model._temperature = Temperature(model.ent_coef, model.device, model.lr_schedule(1))
    vars(model).update(vars(model._temperature))
    model.target_entropy = parse_target_entropy(model.target_entropy, model.policy.codec)
    _share_temperature(model)


def _share_temperature(model: MaxEntAlgorithm) -> None:
    if isinstance(model.actor, TemperedActor):
        model.actor.temperature = model._temperature


@contextmanager
def switching_actor(model: MaxEntAlgorithm, actor_class: type[Actor]) -> Iterator[None]:
    """Give the model an untrained actor of this kind, and leave all else as it is. An error inside undoes the switch."""
    previous = model.actor
    with th.random.fork_rng(devices=[]):
        model.policy.use_actor(model.policy.other_actor(actor_class))
    model.actor = model.policy.actor
    _share_temperature(model)
    try:
        yield
    except BaseException:
        model.policy.use_actor(previous)
        model.actor = previous
        raise


def build_replay(model: MaxEntAlgorithm) -> None:
    """A model without an env can only predict, so it gets no buffer until it has one."""
    if model.replay_buffer is None and model.env is not None:
        model.replay_buffer = make_replay_buffer(
            model.buffer_size,
            model.observation_space,
            model._stored_action_space(),
            device=model.device,
            env=model.env,
            n_envs=model.n_envs,
            buffer_class=model.replay_buffer_class,
            buffer_kwargs=model.replay_buffer_kwargs,
            compact=model.optimize_memory_usage,
            prioritized=model.prioritized_replay,
            n_steps=model.n_steps,
            gamma=model.gamma,
        )


def mend_normalizer(model: MaxEntAlgorithm) -> None:
    """A VecNormalize that was unpickled without an env lacks two attributes, and could not be saved again."""
    if model._normalizer is not None and model._normalizer.venv is None:
        vars(model._normalizer).update(class_attributes={}, returns=np.zeros(model.n_envs))
