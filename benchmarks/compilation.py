"""
What compiling costs a first run, whose cache is empty. Run it on an idle machine with two cores or more:

    python benchmarks/compilation.py
"""

import multiprocessing
import os
import tempfile
from functools import partial
from typing import Any

from speed import seconds

import sb3_maxent

SETTINGS = dict(recipe=False, learning_starts=1000, learning_rate="lin_0.003", batch_size=128, train_freq=2, tau=0.02)
SETTINGS |= dict(policy_kwargs=dict(net_arch=[64, 64]))
# Cores, and steps of `sql` on Pendulum-v1. The second run is the shortest that compiles on one core.
CASES = [(2, 40_000), (1, 25_000)]


def run(n_cores: int, n_steps: int, **overrides: Any) -> float:
    """The seconds that ``learn`` takes."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-n_cores:])
    return seconds(partial(sb3_maxent.from_preset("sql", "Pendulum-v1", seed=0, **SETTINGS, **overrides).learn, n_steps))


def in_a_new_process(function: partial) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    print("| Cores | Steps | Empty cache | Full cache | Uncompiled |\n|---|---|---|---|---|")
    for case in CASES:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            times = [in_a_new_process(partial(run, *case, compile=mode)) for mode in ("auto", "auto", False)]
        print(f"| {case[0]} | {case[1]:,} | {' | '.join(f'{each:.0f} s' for each in times)} |", flush=True)
