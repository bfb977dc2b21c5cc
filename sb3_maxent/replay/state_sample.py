"""A small, uniform sample of the states that a model has met. Composition needs them where there is no replay."""

from hashlib import blake2b
from typing import Any

import numpy as np

from sb3_maxent.observations import Observation, map_parts, n_rows, parts, standard_arrays

MAX_STATES = 2048
MAX_BYTES = 2**20


def offer_state(sample: Observation | None, observations: Any, count: int) -> Observation | None:
    """
    One step of reservoir sampling (Vitter, 1985), which makes all states that were offered equally likely to be kept.

    :param sample: The states kept so far, (N, ...), or None. Once it is full, it is changed in place.
    :param observations: One raw observation for each env. The envs take turns at offering theirs.
    :param count: The number of this offer, counted from 1
    :return: The new sample, which stays None if even one state is too large
    """
    slot = _scrambled(count) % count
    if slot >= MAX_STATES and sample is not None:
        return sample
    state = standard_arrays(map_parts(lambda part: part[[count % len(part)]], observations))
    kept: Observation = map_parts(lambda part: part[:0], state) if sample is None else sample
    if n_rows(kept) < capacity(state):
        return map_parts(lambda old, new: np.concatenate([old, new]), kept, state)
    if slot < n_rows(kept):
        for old, new in zip(parts(kept), parts(state), strict=True):
            old[slot] = new[0]
    return sample


def capacity(batch: Observation) -> int:
    """How many observations like those of the batch a sample may hold."""
    return min(MAX_STATES, MAX_BYTES // sum(part[:1].nbytes for part in parts(batch)))


def _scrambled(count: int) -> int:
    """A hash in place of a random number, so that no generator is drawn from and none must be saved."""
    return int.from_bytes(blake2b(str(count).encode(), digest_size=8).digest(), "little")
