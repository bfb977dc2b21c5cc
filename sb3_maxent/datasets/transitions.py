"""Check logged data against a model's spaces, and bring it into replay's form."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space

from sb3_maxent.datasets.columns import Column, refuse_rows
from sb3_maxent.datasets.containers import MASK_KEYS, LoggedData, Transitions, check_fits
from sb3_maxent.layout import Layout, blocks, find_jumps, map_arrays, named_arrays
from sb3_maxent.masks import MASK_KEY, has_mask_key, with_masks
from sb3_maxent.observations import PLAIN_KEY
from sb3_maxent.saving.plain_data import fingerprint
from sb3_maxent.spaces import ActionCodec, DiscreteCodec, check_observation_space, make_codec

OBSERVATION_KEYS = ("observations", "next_observations")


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
    codec, data = make_codec(action_space), _separate_masks(data, observation_space)
    is_stored = data.replay_spaces is not None
    found = data.replay_spaces or (data.observation_space, data.action_space)
    if is_stored and data.action_space is not None and codec.layout is not None:
        _check_spaces((found[0], data.action_space), (observation_space, action_space))
    else:
        _check_spaces(found, (observation_space, codec.stored_space if is_stored else action_space))
    data = _in_order_of(data, observation_space, codec, needs_masks)

    terminations = data.column("terminations").flags()
    obs = _observations(data.column("observations"), observation_space)
    next_obs = _observations(data.column("next_observations"), observation_space)
    actions = (_checked_actions if is_stored else _scaled_actions)(data.column("actions"), codec)
    has_rewards = needs_rewards or "rewards" in data.arrays
    rewards = data.column("rewards").floats((), np.float32) if has_rewards else np.zeros(len(actions), np.float32)
    truncations = (data.column("truncations").flags() | find_jumps(obs, next_obs)) & ~terminations
    transitions = Transitions(obs, actions, rewards, next_obs, terminations, truncations)
    transitions = _add_masks(transitions, data, observation_space, codec) if needs_masks else transitions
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
    """Like SB3's buffers, it holds no float64."""
    dtype = codec.stored_space.dtype
    return np.empty((n_rows, math.prod(codec.shape)), np.float32 if dtype == np.float64 else dtype)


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


def _check_spaces(found: tuple[spaces.Space | None, ...], wanted: tuple[spaces.Space, ...]) -> None:
    """Refuse a dataset whose observation space or action space, if it has them, is not the model's."""
    for name, theirs, ours in zip(("observation_space", "action_space"), found, wanted, strict=True):
        if theirs is not None and not fits(theirs, ours):
            raise ValueError(
                f"The dataset's {name!r} is {theirs}, but the model needs {ours}. Use the env and the wrappers that the "
                "data was recorded with."
            )


def fits(theirs: Any, ours: Any) -> bool:
    """Whether two spaces agree. The order of keys and a ``Box``'s dtype may differ."""
    if isinstance(theirs, spaces.Dict) and isinstance(ours, spaces.Dict):
        return set(theirs) == set(ours) and all(fits(theirs[key], ours[key]) for key in ours)
    if isinstance(theirs, spaces.Tuple) and isinstance(ours, spaces.Tuple):
        return len(theirs) == len(ours) and all(map(fits, theirs, ours))
    if not (isinstance(theirs, spaces.Box) and isinstance(ours, spaces.Box)):
        return theirs == ours
    if is_image_space(theirs):
        # SB3 moves an image's channels to the front, unless VecNormalize has made it floats with other bounds.
        return ours.shape == theirs.shape or (is_image_space(ours) and ours.shape == theirs.shape[-1:] + theirs.shape[:-1])
    return theirs.shape == ours.shape and np.allclose([theirs.low, theirs.high], [ours.low, ours.high])


def _separate_masks(data: LoggedData, observation_space: spaces.Space) -> LoggedData:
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


def _add_masks(transitions: Transitions, data: LoggedData, observation_space: Any, codec: ActionCodec) -> Transitions:
    """Give both observations their masks. After a termination no action is needed, so all are allowed there."""
    if (discrete := codec.discrete) is None:
        raise ValueError("Action masks need an action space with a discrete part.")
    if has_mask_key(observation_space):
        columns = [data.column(key).part(MASK_KEY) for key in OBSERVATION_KEYS]
        dtype = observation_space[MASK_KEY].dtype
    else:
        columns, dtype = [data.column(key) for key in MASK_KEYS], np.int8
    masks, next_masks = (_allowed(column, sum(discrete.sizes)) for column in columns)
    next_masks = next_masks | transitions.terminations[:, None]
    for column, allowed in zip(columns, (masks, next_masks), strict=True):
        if not (has_choice := np.logical_or.reduceat(allowed, discrete.offsets, axis=1).all(axis=1)).all():
            row = has_choice.argmin()
            raise ValueError(f"The dataset's {column.key!r} forbids every value of a discrete component in row {row}.")
    choices = transitions.actions[:, : len(discrete.sizes)].astype(np.int64)
    if not (is_allowed := np.take_along_axis(masks, choices - discrete.starts + discrete.offsets, axis=1).all(axis=1)).all():
        row = is_allowed.argmin()
        raise ValueError(f"The dataset's 'actions' holds {choices[row]} in row {row}, which its {columns[0].key!r} forbids.")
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


def _in_order_of(data: LoggedData, observation_space: spaces.Space, codec: ActionCodec, needs_masks: bool) -> LoggedData:
    """Flat actions and masks follow the order of a ``Dict``'s keys. Bring the dataset's into the codec's order."""
    if codec.layout is None or not isinstance(data.action_space, spaces.Dict | spaces.Tuple):
        return data
    theirs, arrays = Layout(data.action_space), dict(data.arrays)
    if list(theirs.parts) == list(codec.layout.parts):
        return data
    if data.replay_spaces is not None:
        arrays["actions"] = np.hstack([arrays["actions"][:, theirs.columns[path]] for path in codec.layout.parts])
    if needs_masks and has_mask_key(observation_space):
        raise ValueError(f"The dataset's {MASK_KEY!r} follows another order of the action's keys, {data.action_space}.")
    for key in MASK_KEYS if needs_masks else ():
        arrays[key] = _reordered_masks(data.column(key).numbers(), theirs, codec.layout)
    return replace(data, arrays=arrays)


def _reordered_masks(masks: np.ndarray, theirs: Layout, ours: Layout) -> np.ndarray:
    widths = {path: sum(DiscreteCodec(part).sizes) for path, part in theirs.parts.items() if not isinstance(part, spaces.Box)}
    if masks[0].size != sum(widths.values()):
        return masks  # Their check says what is wrong.
    by_path = dict(zip(widths, np.split(masks.reshape(len(masks), -1), np.cumsum(list(widths.values()))[:-1], 1), strict=True))
    return np.hstack([by_path[path] for path in ours.parts if path in by_path])
