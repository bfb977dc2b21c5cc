"""
Action masks, in sb3-contrib's form: one boolean for each value of each discrete component, and True where it is allowed.

For replay and the networks, a state's mask is one more entry of its observation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.observations import as_entries, subspaces
from sb3_maxent.spaces import DiscreteCodec

MASK_KEY = "action_mask"

#: The env that ``predict`` asks for masks if it is given none
masked_env: ContextVar[GymEnv | None] = ContextVar("masked_env", default=None)


@contextmanager
def masks_from(env: GymEnv | None) -> Iterator[None]:
    """Inside, ``predict`` obeys this env's ``action_masks()``. That serves code like SB3's ``evaluate_policy``."""
    token = masked_env.set(env)
    try:
        yield
    finally:
        masked_env.reset(token)


def has_mask_key(space: spaces.Space) -> bool:
    """Whether the env's observations hold the mask themselves."""
    return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces


def with_masks(obs: Any, masks: Any) -> dict[str, Any]:
    """Add masks to observations, or the masks' space to the parts of an observation space."""
    return {**as_entries(obs), MASK_KEY: masks}


def space_with_masks(space: spaces.Space, codec: DiscreteCodec) -> spaces.Space:
    """The space of what ``with_masks`` returns."""
    if has_mask_key(space):
        return space
    return spaces.Dict(list(with_masks(subspaces(space), spaces.MultiBinary(sum(codec.sizes))).items()))


def checked_masks(masks: Any, n_rows: int, codec: DiscreteCodec) -> np.ndarray:
    """The masks as booleans, (n_rows, M). A single one serves all rows."""
    masks, width = np.asarray(masks), sum(codec.sizes)
    if masks.shape not in ((width,), (n_rows, width)):
        raise ValueError(
            f"Action masks need the shape {(n_rows, width)}, not {masks.shape}: one entry for each value of each discrete "
            f"component, of which the sizes are {codec.sizes}."
        )
    allowed = masks == 1
    if not (allowed | (masks == 0)).all():
        raise ValueError("An action mask must hold only True and False, or 1 and 0.")
    if not np.logical_or.reduceat(allowed, codec.offsets, axis=-1).all():
        raise ValueError("An action mask forbids every value of a discrete component. Allow one, or terminate the episode.")
    return np.broadcast_to(allowed, (n_rows, width)).copy()
