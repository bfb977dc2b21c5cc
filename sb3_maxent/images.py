"""Which observations are images or stacks of them, and how their axes lie."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space


def is_stack(space: spaces.Space) -> bool:
    """Whether the space holds T images, (T, H, W, C) or (T, C, H, W), as Gymnasium's ``FrameStackObservation`` gives them."""
    if not (isinstance(space, spaces.Box) and len(space.shape) == 4):
        return False
    return is_image_space(spaces.Box(space.low[0], space.high[0], dtype=space.dtype))  # type: ignore[arg-type]


def is_channels_first(space: spaces.Box) -> bool:
    """As in SB3, an image's channels are its first axis if that is the shortest."""
    return bool(np.argmin(space.shape[-3:]) == 0)


def side_axes(space: spaces.Space, is_scaled: bool = False) -> tuple[int, ...]:
    """
    The axes of the height and the width, counted from the end. A space that holds no images has none.

    :param space: The space of one part of an observation
    :param is_scaled: Whether images may have any type and range, and not only uint8 from 0 to 255
    """
    if not (isinstance(space, spaces.Box) and (is_stack(space) or is_image_space(space, normalized_image=is_scaled))):
        return ()
    return (-2, -1) if is_channels_first(space) else (-3, -2)
