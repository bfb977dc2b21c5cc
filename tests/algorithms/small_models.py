"""Models that train in a moment."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_maxent import SAC, SQL
from tests.saving.runs import every_step

both = pytest.mark.parametrize("algorithm", [SQL, SAC])
IMAGES = spaces.Box(0, 255, (1, 36, 36), np.uint8)


def tiny(algorithm, env="Pendulum-v1", policy="MlpPolicy", policy_kwargs=(), **kwargs):
    settings = {"buffer_size": 500, "batch_size": 8, "learning_starts": 10, "seed": 0, "device": "cpu"}
    settings |= every_step(algorithm) | kwargs
    return algorithm(policy, env, policy_kwargs={"net_arch": [8], **dict(policy_kwargs)}, **settings)
