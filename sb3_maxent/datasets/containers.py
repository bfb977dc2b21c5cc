"""Logged data as it was saved and as replay holds it, and what the readers of all formats share."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_maxent.buffers.checks import available_memory
from sb3_maxent.datasets.columns import Column
from sb3_maxent.layout import named_arrays
from sb3_maxent.masks import WITHOUT_MASKS, has_mask_key
from sb3_maxent.observations import Observation

SPACE_KEYS = ("observation_space", "action_space")
MASK_KEYS = ("action_masks", "next_action_masks")
D4RL_KEYS = {"terminations": "terminals", "truncations": "timeouts"}
MASK_ADVICE = (
    "A model that obeys masks needs 'action_masks' and 'next_action_masks'. In a Minari dataset they are the info "
    f"'action_mask', with one row for each observation. {WITHOUT_MASKS}"
)


class Transitions(NamedTuple):
    """
    N checked rows in replay's form. A row without a flag is followed by the next step of its episode.

    Those of a file are shared between all who use it, and read-only.

    :param observations: (N, *shape) in the space's dtype, or a dictionary of such arrays
    :param actions: Stored actions, (N, size)
    :param rewards: float32, (N,)
    :param next_observations: Like ``observations``
    :param terminations: Whether the episode ended in a terminal state, (N,)
    :param truncations: Whether it was cut off in any other state, (N,)
    """

    observations: Observation
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: Observation
    terminations: np.ndarray
    truncations: np.ndarray


#: The entries of a dataset that are read. All others are ignored.
ARRAY_KEYS = (*Transitions._fields, *MASK_KEYS, *D4RL_KEYS.values())


@dataclass(frozen=True, eq=False)
class LoggedData:
    """
    An opened dataset, not yet checked against a model.

    :param arrays: Its entries, each an array of N rows or nested dictionaries and tuples of such arrays
    :param observation_space: The env's observation space, if the source has it
    :param action_space: The env's action space, if the source has it
    :param location: The absolute path or the Minari id that finds the data again, or None if it is only in memory
    :param replay_spaces: If the source is a replay buffer, its observation space and the space of its stored actions
    """

    arrays: dict[str, Any] = field(repr=False)
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    location: str | None = None
    replay_spaces: tuple[spaces.Space, spaces.Space] | None = None

    def __post_init__(self) -> None:
        for key, other in D4RL_KEYS.items():
            if {key, other} <= self.arrays.keys() and not np.array_equal(self.arrays[key], self.arrays[other]):
                raise ValueError(f"The dataset's {key!r} and {other!r} mean the same, but differ. Remove one.")
        # Models check these arrays once, and do not copy them.
        for _, array in named_arrays("", self.arrays) if self.location else ():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    @property
    def has_masks(self) -> bool:
        return MASK_KEYS[0] in self.arrays or (self.replay_spaces is not None and has_mask_key(self.replay_spaces[0]))

    def column(self, key: str) -> Column:
        """The entry with this key, or with D4RL's name for it."""
        name, flags = self._name(key), self.arrays[self._name("terminations")]
        n_rows = len(flags) if isinstance(flags, Sized) and getattr(flags, "shape", None) != () else 1
        if n_rows == 0:
            raise ValueError(f"The dataset is empty: its {self._name('terminations')!r} has no rows.")
        return Column(name, self.arrays[name], n_rows)

    def _name(self, key: str) -> str:
        for name in (key, D4RL_KEYS.get(key, key)):
            if name in self.arrays:
                return name
        advice = MASK_ADVICE if key in MASK_KEYS else f"A dataset needs {', '.join(map(repr, Transitions._fields))}."
        raise ValueError(f"The dataset has no {key!r}. {advice}")


@contextmanager
def refusing_damage(source: Any, kind: str) -> Iterator[None]:
    """Turn the many errors with which a library may meet a damaged file into one ``ValueError``."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"{source} cannot be read as {kind}, so it may be damaged ({error!r:.200}).") from error


def check_fits(source: Any, n_bytes: int) -> None:
    """Refuse data that is larger than the free memory, before any of it is read."""
    if n_bytes > (available := available_memory()):
        raise ValueError(
            f"The dataset {source} needs {n_bytes / 1e9:,.2f} GB of memory, but {available / 1e9:,.2f} GB are available. "
            "Use fewer steps or smaller observations."
        )
