"""Whether a long, compiled run stays fast and lean, and what the checks for non-finite numbers cost. Use an idle machine."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import torch as th

from sb3_maxent import SAC, training
from sb3_maxent.acting import collector
from sb3_maxent.algorithms import online

N_ROUNDS = 15
ROUND_STEPS = 100


def with_full_buffer(size: int) -> SAC:
    """A model on HalfCheetah whose buffer is filled with copies of its first 1,000 transitions."""
    model = SAC(
        "MlpPolicy", "HalfCheetah-v5", buffer_size=size, learning_starts=1000, seed=0, device="cpu", compile=True
    ).learn(1000)
    buffer = model.replay_buffer
    for array in vars(buffer).values():
        if isinstance(array, np.ndarray):
            array[:] = array[np.arange(size) % 1000]
    buffer.full = True
    return model.learn(ROUND_STEPS, reset_num_timesteps=False)


def seconds_per_round(model: SAC) -> float:
    start = time.perf_counter()
    model.learn(ROUND_STEPS, reset_num_timesteps=False)
    return time.perf_counter() - start


def compare_buffer_sizes() -> None:
    models = {size: with_full_buffer(size) for size in (100_000, 1_000_000)}
    rounds, megabytes = [], []
    for _ in range(N_ROUNDS):
        rounds.append([seconds_per_round(model) for model in models.values()])
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    for size, seconds in zip(models, zip(*rounds, strict=True), strict=True):
        print(f"{size:,} transitions: {ROUND_STEPS / statistics.median(seconds):.1f} steps/s")
    print(f"Resident MB after each round: {' '.join(f'{value:.1f}' for value in megabytes)}")


def time_the_checks() -> None:
    """On small networks, where they weigh most. The losses are checked as they are read for the log, which counts too."""
    model = SAC("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [64, 64]}, seed=0, device="cpu", compile=True).learn(
        200
    )
    spent = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            start = time.perf_counter()
            result = function(*args)
            spent.append(time.perf_counter() - start)
            return result

        return call

    collector.check_from_env, online.is_finite, training.mean_metrics = map(
        timed, (collector.check_from_env, online.is_finite, training.mean_metrics)
    )
    total = sum(seconds_per_round(model) for _ in range(N_ROUNDS))
    print(f"Checks for non-finite numbers, with reading the losses: {sum(spent) / total:.2%} of a step")


if __name__ == "__main__":
    th.set_num_threads(1)
    compare_buffer_sizes()
    time_the_checks()
