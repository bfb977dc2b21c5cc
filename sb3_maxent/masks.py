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
from sb3_contrib.common.maskable.utils import is_masking_supported
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.observations import as_entries, subspaces
from sb3_maxent.spaces import DiscreteCodec, make_codec

MASK_KEY = "action_mask"
WITHOUT_MASKS = "To ignore the masks, pass action_masking=False."

#: The env that ``predict`` asks for masks if it is given none
masked_env: ContextVar[GymEnv | None] = ContextVar("masked_env", default=None)


@contextmanager
def masks_from(env: GymEnv | None) -> Iterator[None]:
    """Inside, ``predict`` obeys this env's ``action_masks()``. That serves code which passes no masks."""
    token = masked_env.set(env)
    try:
        yield
    finally:
        masked_env.reset(token)


def has_mask_key(space: spaces.Space) -> bool:
    """Whether the env's observations hold the mask themselves."""
    return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces


def offers_masks(env: GymEnv) -> bool:
    """Whether the env has the method ``action_masks``."""
    try:
        # A simulator's own VecEnv may answer to every name, or to none.
        return is_masking_supported(env) and not (isinstance(env, VecEnv) and env.has_attr("_no_such_attribute"))
    except (AttributeError, NotImplementedError):
        return False


def has_masks(env: GymEnv) -> bool:
    """Whether the env has discrete actions, and forbids some in either way."""
    if isinstance(env.action_space, spaces.Box) or not (has_mask_key(env.observation_space) or offers_masks(env)):
        return False
    return make_codec(env.action_space).discrete is not None


def with_masks(obs: Any, masks: Any) -> dict[str, Any]:
    """Add masks to observations, or the masks' space to the parts of an observation space."""
    return {**as_entries(obs), MASK_KEY: masks}


def space_with_masks(space: spaces.Space, codec: DiscreteCodec) -> spaces.Space:
    """The space of what ``with_masks`` returns."""
    if has_mask_key(space):
        return space
    return spaces.Dict(list(with_masks(subspaces(space), spaces.MultiBinary(sum(codec.sizes))).items()))


def as_booleans(masks: Any) -> np.ndarray:
    """A new array that is True where an action is allowed."""
    masks = np.asarray(masks)
    # A mask that is meant to be added to logits, with 0 and -inf, would be read as its opposite.
    if masks.dtype.kind not in "biuf" or not (masks >= 0).all():
        raise ValueError("An action mask must hold True or a positive number for what is allowed, and False or 0 elsewhere.")
    return masks > 0


def checked_masks(masks: Any, n_rows: int, codec: DiscreteCodec) -> np.ndarray:
    """The masks as booleans, (n_rows, M). As in sb3-contrib, each may have any shape. A single one serves all rows."""
    masks, width = np.asarray(masks), sum(codec.sizes)
    is_batch = masks.size == n_rows * width and (masks.ndim == 1 or len(masks) == n_rows)
    if not (is_batch or masks.size == width):
        raise ValueError(
            f"Action masks need the shape {(n_rows, width)}, not {masks.shape}: one entry for each value of each discrete "
            f"component, of which the sizes are {codec.sizes}."
        )
    allowed = as_booleans(masks).reshape(-1, width)
    if not np.logical_or.reduceat(allowed, codec.offsets, axis=-1).all():
        raise ValueError("An action mask forbids every value of a discrete component. Allow one, or terminate the episode.")
    return np.broadcast_to(allowed, (n_rows, width)).copy()
