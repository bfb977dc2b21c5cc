"""Make a picture's samples repeatable."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sb3_maxent.algorithms.base import MaxEntAlgorithm


@contextmanager
def seeded_samples(model: MaxEntAlgorithm, seed: int) -> Iterator[None]:
    """Inside, ``model.sample_actions`` draws from ``seed``. Afterwards it goes on as if it had drawn nothing."""
    previous, model._inspection_rng = model._inspection_rng, np.random.default_rng(seed)
    try:
        yield
    finally:
        model._inspection_rng = previous
