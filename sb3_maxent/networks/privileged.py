"""``critic_only_keys``: entries of the observation that a simulator knows and a robot does not (Pinto et al., 2018)."""

from collections.abc import Collection, Sequence
from typing import Any

from gymnasium import spaces

from sb3_maxent.checks import did_you_mean


def check_critic_only_keys(keys: Sequence[str] | str | None, space: spaces.Space) -> tuple[str, ...]:
    """Return the keys, of which a single one may be given bare."""
    if keys is not None and not isinstance(keys, str | list | tuple):
        raise ValueError(f"critic_only_keys must be a list of the observation's keys, not {keys!r}.")
    if not (keys := (keys,) if isinstance(keys, str) else tuple(keys or ())):
        return ()
    if not isinstance(space, spaces.Dict):
        raise ValueError(f"critic_only_keys needs Dict observations, not {space}. Give what only the critics see a key.")
    known = list(space.keys())
    for key in keys:
        if key not in known:
            raise ValueError(f"critic_only_keys names {key!r}, which the observation lacks. {did_you_mean(str(key), known)}")
    if set(keys) == set(known):
        raise ValueError("critic_only_keys names every key of the observation. Leave the actor at least one.")
    return keys


def without_keys(space: Any, keys: Collection[str]) -> spaces.Space:
    """The space with its other entries, in their order."""
    return spaces.Dict([(key, part) for key, part in space.items() if key not in keys]) if keys else space
