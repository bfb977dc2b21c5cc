"""Names that subclasses with hooks import from here. The update itself is in ``sb3_maxent.learning``."""

from typing import Any

import torch as th

from sb3_maxent.learning.batch import Metrics
from sb3_maxent.networks import optimizers

Stats = Metrics


def minimize(network: Any, loss: th.Tensor) -> th.Tensor:
    """Take one step of the network's optimizer, and return the loss as a statistic."""
    optimizers.minimize(network.optimizer, loss)
    return loss.detach()
