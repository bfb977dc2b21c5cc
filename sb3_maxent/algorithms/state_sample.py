"""A small, uniform sample of the states that a model has met. It is saved with the model, whose zip holds no replay."""

from hashlib import blake2b
from typing import Any

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_maxent.observations import Observation, map_parts, n_rows, parts, standard_arrays

MAX_STATES = 2048
MAX_BYTES = 2**20


class StateSamplingAlgorithm(OffPolicyAlgorithm):
    """Keeps the sample by reservoir sampling (Vitter, 1985), from one env in turn at each step."""

    # Raw observations, (N, ...). None before the first step, and in zips that were saved without a sample.
    _state_sample: Observation | None = None
    _n_states_offered = 0

    def _store_transition(self, *args: Any, **kwargs: Any) -> None:
        self._offer_state(self._last_obs if self._vec_normalize_env is None else self._last_original_obs)
        super()._store_transition(*args, **kwargs)

    def _offer_state(self, observations: Any) -> None:
        """Keep one of the observations (n_envs, ...), with the chance that makes all that were offered equally likely."""
        self._n_states_offered += 1
        slot = _scrambled(self._n_states_offered) % self._n_states_offered
        if slot >= MAX_STATES and self._state_sample is not None:
            return
        state = standard_arrays(map_parts(lambda part: part[[self._n_states_offered % len(part)]], observations))
        sample = map_parts(lambda part: part[:0], state) if self._state_sample is None else self._state_sample
        if n_rows(sample) < capacity(state):
            self._state_sample = map_parts(lambda kept, new: np.concatenate([kept, new]), sample, state)
        elif slot < n_rows(sample):
            for kept, new in zip(parts(sample), parts(state), strict=True):
                kept[slot] = new[0]


def capacity(batch: Observation) -> int:
    """How many observations like those of the batch a sample may hold."""
    return min(MAX_STATES, MAX_BYTES // sum(part[:1].nbytes for part in parts(batch)))


def _scrambled(count: int) -> int:
    """A hash in place of a random number, so that no generator is drawn from and none must be saved."""
    return int.from_bytes(blake2b(str(count).encode(), digest_size=8).digest(), "little")
