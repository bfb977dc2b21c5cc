"""Turn the metrics of a round of updates into numbers."""

import math
from typing import Any

import torch as th

from sb3_maxent.errors import DIVERGENCE_ADVICE, NonFiniteError


def mean_metrics(history: list[dict[str, Any]], step: int) -> dict[str, float]:
    """
    Each metric's mean over the updates that gave it. One that is not finite stops training.

    :param history: The metrics of each update, as tensors or numbers
    :param step: The environment step, for the error
    """
    tensors = [value for metrics in history for value in metrics.values() if isinstance(value, th.Tensor)]
    # All at once, so that a GPU is waited for only once. A hook's own tensors may be on the CPU.
    read = iter(th.stack([tensor.to(tensors[0].device) for tensor in tensors]).tolist() if tensors else ())
    numbers = [
        (name, next(read) if isinstance(value, th.Tensor) else value) for metrics in history for name, value in metrics.items()
    ]
    if non_finite := [name for name, number in numbers if not math.isfinite(number)]:
        first_loss = next((name for name in non_finite if name.endswith("_loss")), non_finite[0])
        raise NonFiniteError(first_loss, step, DIVERGENCE_ADVICE)
    by_name: dict[str, list[float]] = {}
    for name, number in numbers:
        by_name.setdefault(name, []).append(number)
    return {name: sum(values) / len(values) for name, values in by_name.items()}
