"""``dataset``: a model's logged data, how it is found again after loading, and how it reaches the updates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecTransposeImage

from sb3_maxent.algorithms import building, masking, replay
from sb3_maxent.buffers import can_sample
from sb3_maxent.buffers.logged import LoggedBuffer, LoggedSource
from sb3_maxent.datasets import LoggedData, as_transitions, identify, open_dataset
from sb3_maxent.learning.logged import Cloning
from sb3_maxent.networks.actors import BoltzmannActor, unwrapped
from sb3_maxent.observations import map_parts, parts, subspaces

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


@dataclass
class Held:
    """
    The data that a model has read. It is never saved.

    :param opened: The data, between its opening for its spaces and its reading
    :param buffer: Its transitions
    """

    opened: LoggedData | None = None
    buffer: LoggedBuffer | None = None


def _assign(model: MaxEntAlgorithm, dataset: Any) -> None:
    """Read the data at once, so that bad data is refused where it is given, and changes nothing."""
    if dataset is not None and hasattr(model, "policy"):
        _read(model, open_dataset(dataset), expected_id=None)
    elif dataset is None:
        model._has_new_dataset |= has_dataset(model)
        model._held, model._dataset_location, model._dataset_id = Held(), None, None
    vars(model)["dataset"] = dataset


dataset_attribute: Any = property(
    lambda model: model._dataset_location if vars(model).get("dataset") is None else vars(model)["dataset"], _assign
)


def has_dataset(model: MaxEntAlgorithm) -> bool:
    """Whether the model trains with logged data. After loading, that may still have to be read, or be given again."""
    return model._dataset_id is not None


def take_spaces(model: MaxEntAlgorithm) -> None:
    """For a model without an env, the spaces are the dataset's, with images transposed as SB3 transposes an env's."""
    data = model._held.opened = open_dataset(model.dataset)
    if data.observation_space is None or data.action_space is None:
        raise ValueError("This dataset does not tell its spaces. Pass an env, or add observation_space and action_space.")
    given = subspaces(data.observation_space)
    model._channels_last = any(is_image_space(part) and not is_image_space_channels_first(part) for part in parts(given))
    seen = map_parts(
        lambda part: VecTransposeImage.transpose_space(part) if model._channels_last and is_image_space(part) else part, given
    )
    model.observation_space = spaces.Dict(list(seen.items())) if isinstance(seen, dict) else seen
    model.action_space, model.n_envs = data.action_space, 1


def build(model: MaxEntAlgorithm) -> None:
    """Read the dataset that the constructor or ``load`` was given. One that was saved is read when training needs it."""
    if (dataset := vars(model).get("dataset")) is not None:
        _read(model, model._held.opened or open_dataset(dataset), expected_id=None)
    elif "dataset" in (model._overridden or ()):
        model.dataset = None
    if model._overridden is None:
        check_settings(model)
    if not model.backup_entropy:
        building.target_value(model)


def reopen(model: MaxEntAlgorithm, dataset: Any = None) -> LoggedBuffer:
    """The data that the model was saved with, from where it was or from the given dataset. Other data is refused."""
    if not has_dataset(model):
        raise ValueError("The model has no dataset. Pass dataset= to its constructor or to load, or assign model.dataset.")
    if dataset is not None or model._held.buffer is None:
        if dataset is None and model._dataset_location is None:
            raise ValueError(
                "The model learns from a dataset, and does not know where that is: a zip holds no path, and data that was in "
                "memory has none. Pass dataset= to load or load_checkpoint, or assign model.dataset = None to go on without."
            )
        _read(model, open_dataset(model._dataset_location if dataset is None else dataset), model._dataset_id)
    return model._held.buffer  # type: ignore[return-value]


def _read(model: MaxEntAlgorithm, data: LoggedData, expected_id: str | None) -> None:
    if not model._has_all_features:
        raise ValueError(f"{type(model).__name__} cannot work with a dataset. SAC and SQL can.")
    needs = dict(needs_masks=model.policy.action_masking, needs_rewards=model._logged_reward is None)
    transitions = as_transitions(data, model.observation_space, model.action_space, **needs)
    if model._logged_reward is not None:
        transitions = transitions._replace(rewards=np.full_like(transitions.rewards, model._logged_reward))
    dataset_id = identify(transitions)
    if expected_id not in (None, dataset_id):
        raise ValueError(
            f"The dataset{f' at {data.location}' if data.location else ''} is not the one that the model was saved with. "
            "Restore that, or assign model.dataset to learn from other data."
        )
    if not model.replay_buffer_kwargs.get("handle_timeout_termination", True):
        transitions = transitions._replace(terminations=transitions.terminations | transitions.truncations)
    model._held = Held(
        buffer=LoggedBuffer(transitions, masking.replay_space(model), model._stored_action_space(), model.device)
    )
    has_statistics = model.num_timesteps > 0 or model._return_scale.moments.count > 0
    model._has_new_dataset |= has_statistics and dataset_id != model._dataset_id
    model._dataset_location, model._dataset_id = data.location, dataset_id


def check_settings(model: MaxEntAlgorithm) -> None:
    """Refuse settings for logged data that would have no effect."""
    uses = {name: getattr(model, name) for name in ("bc_weight", "offline_updates")} | {
        "bc_updates": model.bc_updates > model._n_updates
    }
    uses |= {"dataset_share": model.dataset_share != 0.5, type(model).__name__: model._needs_dataset}
    if not has_dataset(model) and (name := next(filter(uses.get, uses), None)):
        raise ValueError(f"{name} needs a dataset. Pass dataset=, or in the Zoo --hyperparams dataset:PATH.")
    actor = unwrapped(model.actor)
    if (model.bc_weight or model.bc_updates) and (not actor.has_density or isinstance(actor, BoltzmannActor)):
        raise ValueError(f"Cloning needs an actor with a density and weights, which {type(actor).__name__} is not. Use SAC.")


def cloning(model: MaxEntAlgorithm) -> Cloning | None:
    weight = model._as_input("bc_weight") if model.bc_weight else None
    return Cloning(model.actor, weight, model.bc_updates) if model.bc_weight or model.bc_updates else None


def sources(model: MaxEntAlgorithm) -> dict[str, Any]:
    """Replay's sources, each with a share of logged data. Offline, or while replay has nothing to give, that is all."""
    if not has_dataset(model):
        return replay.sources(model, model.replay_buffer)
    buffer, call = reopen(model), model._run.call
    for name in ("gamma", "n_steps"):
        setattr(buffer, name, getattr(model.replay_buffer, name, model.replay_buffer_kwargs.get(name, getattr(model, name))))
    if model.replay_buffer is None or not can_sample(model.replay_buffer) or (call is not None and call.is_offline):
        return {"critic": LoggedSource(replay.sources(model, buffer)["critic"], buffer, None, 1, model._needs_returns)}
    logged = replay.sources(model, buffer, model.dataset_share)["critic"]
    others = replay.sources(model, model.replay_buffer, 1 - model.dataset_share)
    return {
        step: LoggedSource(logged, buffer, source, model.dataset_share, model._needs_returns)
        for step, source in others.items()
    }
