"""Check logged data against a model's spaces, and bring it into replay's form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space

from sb3_maxent.checkpoint.plain_data import fingerprint
from sb3_maxent.datasets.columns import Column, blocks
from sb3_maxent.datasets.containers import D4RL_KEYS, LoggedData, Transitions
from sb3_maxent.masks import has_mask_key, with_masks
from sb3_maxent.observations import Observation, parts
from sb3_maxent.spaces import ActionCodec, make_codec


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

    :param data: What ``open_dataset`` returned
    :param observation_space: The model's observation space, in which images have their channels first
    :param action_space: The model's action space
    :param needs_masks: Whether the model has ``action_masking``
    :param needs_rewards: If False, missing rewards are zeros
    """
    codec = make_codec(action_space)
    terminations = _column(data, "terminations").flags()
    obs = _observations(_column(data, "observations"), observation_space)
    next_obs = _observations(_column(data, "next_observations"), observation_space)
    actions = _stored_actions(_column(data, "actions"), codec)
    has_rewards = needs_rewards or "rewards" in data.arrays
    rewards = _column(data, "rewards").floats((), np.float32) if has_rewards else np.zeros(len(actions), np.float32)
    truncations = (_column(data, "truncations").flags() | _jumps(obs, next_obs)) & ~terminations
    if needs_masks and not has_mask_key(observation_space):
        shape = (sum(codec.discrete.sizes),)  # type: ignore[union-attr]
        obs = with_masks(obs, _column(data, "action_masks").flags(shape).astype(np.int8))
        next_obs = with_masks(next_obs, _column(data, "next_action_masks").flags(shape).astype(np.int8))
    return Transitions(obs, actions, rewards, next_obs, terminations, truncations)


def identify(transitions: Transitions) -> str:
    """Return a hash of the contents. It does not depend on the format or the types in which they were saved."""
    return fingerprint(list(transitions))


def _column(data: LoggedData, key: str) -> Column:
    name = _find(data, key)
    flags = data.arrays[_find(data, "terminations")]
    return Column(name, data.arrays[name], len(flags))


def _find(data: LoggedData, key: str) -> str:
    for name in (key, D4RL_KEYS.get(key)):
        if name in data.arrays:
            return name
    raise ValueError(f"The dataset has no {key!r}.")


def _observations(column: Column, space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _observations(column.part(key), part) for key, part in space.items()}
    if is_image_space(space) and not isinstance(column.values, Mapping):
        images = column.numbers()
        if images.shape[1:] != space.shape and images.shape[-1:] + images.shape[1:-1] == space.shape:
            images = np.moveaxis(images, -1, 1)
        column = column._replace(values=images)
    return column.members_of(space).reshape(column.n_rows, *get_obs_shape(space))  # type: ignore[arg-type]


def _stored_actions(column: Column, codec: ActionCodec) -> np.ndarray:
    """The env's actions, scaled and flat, (N, size)."""
    leaves = []
    for path, space in (codec.layout.parts if codec.layout else {(): codec.space}).items():
        leaf = column
        for name in path:
            leaf = leaf.part(name)
        leaves.append(leaf.bounded_by(space).reshape(column.n_rows, -1))
    stored = np.empty((column.n_rows, codec.space.sample().size), ReplayBuffer._maybe_cast_dtype(codec.stored_space.dtype))
    for rows in blocks(stored):
        actions = np.hstack([leaf[rows] for leaf in leaves]).reshape(-1, *codec.shape)
        if isinstance(codec.space, spaces.Box):
            actions = actions.clip(codec.space.low, codec.space.high)
        stored[rows] = codec.from_env(actions).reshape(len(actions), -1)
    return stored


def _jumps(obs: Observation, next_obs: Observation) -> np.ndarray:
    """The rows whose next observation is not the one that the following row starts from, (N,)."""
    jumps = np.zeros(len(parts(obs)[0]), bool)
    jumps[-1] = True
    for starts, ends in zip(parts(obs), parts(next_obs), strict=True):
        for rows in blocks(ends[:-1]):
            jumps[:-1][rows] |= (starts[1:][rows] != ends[:-1][rows]).any(axis=tuple(range(1, ends.ndim)))
    return jumps
