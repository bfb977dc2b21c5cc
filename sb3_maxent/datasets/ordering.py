"""Flat actions and masks follow the order of a ``Dict``'s keys. Bring a dataset's into the order of the model's space."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces

from sb3_maxent.datasets.containers import MASK_KEYS, LoggedData
from sb3_maxent.layout import Layout
from sb3_maxent.masks import MASK_KEY, has_mask_key
from sb3_maxent.spaces import ActionCodec, DiscreteCodec


def in_order_of(data: LoggedData, observation_space: spaces.Space, codec: ActionCodec, needs_masks: bool) -> LoggedData:
    """The data, whose action space has the codec's keys, with its columns in the codec's order."""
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
