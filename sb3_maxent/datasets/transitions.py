"""Check logged data against a model's spaces, and bring it into replay's form."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space

from sb3_maxent.datasets.columns import Column, blocks, find_jumps, map_arrays, named_arrays
from sb3_maxent.datasets.containers import LoggedData, Transitions
from sb3_maxent.datasets.masking import add_masks, separate_masks
from sb3_maxent.datasets.ordering import in_order_of
from sb3_maxent.datasets.reading import check_fits
from sb3_maxent.datasets.spaces import check_spaces
from sb3_maxent.saving.plain_data import fingerprint
from sb3_maxent.spaces import ActionCodec, check_observation_space, make_codec


def as_transitions(
    data: LoggedData,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    *,
    needs_masks: bool,
    needs_rewards: bool = True,
) -> Transitions:
    """
    Check a dataset and convert it for a model. A ``ValueError`` names the key and the first bad row.

    A row without a flag counts as truncated if the next row does not start from its next observation, or if it is the last.
    A row with both flags counts as terminated.

    :param data: What ``open_dataset`` returned
    :param observation_space: The model's observation space, in which images have their channels first
    :param action_space: The model's action space
    :param needs_masks: Whether the model has ``action_masking``
    :param needs_rewards: If False, missing rewards are zeros
    """
    check_observation_space(observation_space)
    codec, data = make_codec(action_space), separate_masks(data, observation_space)
    is_stored = data.replay_spaces is not None
    found = data.replay_spaces or (data.observation_space, data.action_space)
    if is_stored and data.action_space is not None and codec.layout is not None:
        check_spaces((found[0], data.action_space), (observation_space, action_space))
    else:
        check_spaces(found, (observation_space, codec.stored_space if is_stored else action_space))
    data = in_order_of(data, observation_space, codec, needs_masks)

    terminations = data.column("terminations").flags()
    obs = _observations(data.column("observations"), observation_space)
    next_obs = _observations(data.column("next_observations"), observation_space)
    actions = (_checked_actions if is_stored else _scaled_actions)(data.column("actions"), codec)
    has_rewards = needs_rewards or "rewards" in data.arrays
    rewards = data.column("rewards").floats((), np.float32) if has_rewards else np.zeros(len(actions), np.float32)
    truncations = (data.column("truncations").flags() | find_jumps(obs, next_obs)) & ~terminations
    transitions = Transitions(obs, actions, rewards, next_obs, terminations, truncations)
    transitions = add_masks(transitions, data, observation_space, codec) if needs_masks else transitions
    return transitions if data.location else _copied(transitions)


def _copied(transitions: Transitions) -> Transitions:
    """Data in memory stays its owner's, who may write into it after the check."""
    check_fits("in memory", sum(array.nbytes for _, array in named_arrays("", transitions)))
    return Transitions(*map_arrays(np.array, transitions))


def identify(transitions: Transitions) -> str:
    """Return a hash of the contents. It does not depend on the format or the types in which they were saved."""
    return fingerprint(list(transitions))


def _observations(column: Column, space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _observations(column.part(key), part) for key, part in space.items()}
    if is_image_space(space):
        images = column.numbers()
        if images.shape[1:] != space.shape and images.shape[-1:] + images.shape[1:-1] == space.shape:
            images = np.moveaxis(images, -1, 1)
        column = column._replace(values=images)
    return column.members_of(space).reshape(column.n_rows, *get_obs_shape(space))  # type: ignore[arg-type]


def _empty_actions(n_rows: int, codec: ActionCodec) -> np.ndarray:
    return np.empty((n_rows, math.prod(codec.shape)), ReplayBuffer._maybe_cast_dtype(codec.stored_space.dtype))


def _scaled_actions(column: Column, codec: ActionCodec) -> np.ndarray:
    """The env's actions in their stored form, (N, size)."""
    leaves = []
    for path, space in (codec.layout.parts if codec.layout else {(): codec.space}).items():
        leaf = column
        for name in path:
            leaf = leaf.part(name)
        leaves.append(leaf.bounded_by(space).reshape(column.n_rows, -1))
    stored = _empty_actions(column.n_rows, codec)
    for rows in blocks(stored):
        actions = np.hstack([leaf[rows] for leaf in leaves]).reshape(-1, *codec.shape)
        if isinstance(codec.space, spaces.Box):
            actions = actions.clip(codec.space.low, codec.space.high)
        stored[rows] = codec.from_env(actions).reshape(len(actions), -1)
    return stored


def _checked_actions(column: Column, codec: ActionCodec) -> np.ndarray:
    """The actions of a replay buffer, which are in their stored form already, (N, size)."""
    stored = _empty_actions(column.n_rows, codec)
    actions, n_discrete = column.shaped(stored.shape[1:]), len(codec.discrete.sizes) if codec.discrete else 0
    if codec.discrete:
        choices = spaces.MultiDiscrete(codec.discrete.sizes, start=codec.discrete.starts)
        stored[:, :n_discrete] = column._replace(values=actions[:, :n_discrete]).members_of(choices)
    if codec.continuous:
        scaled = spaces.Box(-1, 1, (stored.shape[1] - n_discrete,), stored.dtype.type)
        column._replace(values=actions[:, n_discrete:]).bounded_by(scaled).clip(-1, 1, out=stored[:, n_discrete:])
    return stored
