"""Check a dataset's action masks, and put them into its observations as replay does."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.datasets.columns import Column, refuse_rows
from sb3_maxent.datasets.containers import MASK_KEYS, LoggedData, Transitions
from sb3_maxent.masks import MASK_KEY, has_mask_key, with_masks
from sb3_maxent.observations import PLAIN_KEY
from sb3_maxent.spaces import ActionCodec, DiscreteCodec

OBSERVATION_KEYS = ("observations", "next_observations")


def separate_masks(data: LoggedData, observation_space: spaces.Space) -> LoggedData:
    """Take the masks out of a replay buffer's observations, unless they belong to the model's observation space."""
    if data.replay_spaces is None or not has_mask_key(data.replay_spaces[0]) or has_mask_key(observation_space):
        return data

    def without_masks(obs: Any, container: type) -> Any:
        rest = [(key, part) for key, part in obs.items() if key != MASK_KEY]
        was_plain = not isinstance(observation_space, spaces.Dict) and set(obs) == {PLAIN_KEY, MASK_KEY}
        return obs[PLAIN_KEY] if was_plain else container(rest)

    arrays = dict(data.arrays)
    for key, mask_key in zip(OBSERVATION_KEYS, MASK_KEYS, strict=True):
        arrays[key], arrays[mask_key] = without_masks(arrays[key], dict), arrays[key][MASK_KEY]
    stored_observations, stored_actions = data.replay_spaces
    return replace(data, arrays=arrays, replay_spaces=(without_masks(stored_observations, spaces.Dict), stored_actions))


def add_masks(transitions: Transitions, data: LoggedData, observation_space: Any, codec: ActionCodec) -> Transitions:
    """Give both observations their masks. After a termination no action is needed, so all are allowed there."""
    if codec.discrete is None:
        raise ValueError("Action masks need an action space with a discrete part.")
    if has_mask_key(observation_space):
        columns = [data.column(key).part(MASK_KEY) for key in OBSERVATION_KEYS]
        dtype = observation_space[MASK_KEY].dtype
    else:
        columns, dtype = [data.column(key) for key in MASK_KEYS], np.int8
    masks, next_masks = (_allowed(column, sum(codec.discrete.sizes)) for column in columns)
    next_masks = next_masks | transitions.terminations[:, None]
    _check_not_empty(columns[0].key, masks, codec.discrete)
    _check_not_empty(columns[1].key, next_masks, codec.discrete)
    _check_allowed(columns[0].key, masks, transitions.actions, codec.discrete)
    return transitions._replace(
        observations=with_masks(transitions.observations, masks.astype(dtype)),
        next_observations=with_masks(transitions.next_observations, next_masks.astype(dtype)),
    )


def _allowed(column: Column, width: int) -> np.ndarray:
    """As from an env, each mask may have any shape, and a positive number allows. (N, width)"""
    shape = column.numbers().shape[1:]
    masks = column.shaped(shape if math.prod(shape) == width else (width,))
    refuse_rows(column.key, masks, lambda block: block >= 0, "but needs True and False, or 1 and 0")
    return masks.reshape(-1, width) > 0


def _check_not_empty(key: str, masks: np.ndarray, codec: DiscreteCodec) -> None:
    has_choice = np.logical_or.reduceat(masks, codec.offsets, axis=1).all(axis=1)
    if not has_choice.all():
        raise ValueError(f"The dataset's {key!r} forbids every value of a discrete component in row {has_choice.argmin()}.")


def _check_allowed(key: str, masks: np.ndarray, actions: np.ndarray, codec: DiscreteCodec) -> None:
    choices = actions[:, : len(codec.sizes)].astype(np.int64)
    is_allowed = np.take_along_axis(masks, choices - codec.starts + codec.offsets, axis=1).all(axis=1)
    if not is_allowed.all():
        row = is_allowed.argmin()
        raise ValueError(f"The dataset's 'actions' holds {choices[row]} in row {row}, which its {key!r} forbids.")
