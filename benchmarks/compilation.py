"""
What compiling costs, with an empty cache and with a full one, and whether it pays on images. Run it on an idle machine:

    python benchmarks/compilation.py
"""

import multiprocessing
import os
import statistics
import tempfile
from functools import partial

from speed import pin, seconds

import sb3_maxent


def first_update(name: str) -> float:
    """The seconds that the first update of a default model takes, with all tracing, compiling and importing for it."""
    model = getattr(sb3_maxent, name)("MlpPolicy", "HalfCheetah-v5", device="cpu", compile=True).learn(100)
    return seconds(partial(model.learn, 1, reset_num_timesteps=False))


def gain_on_images() -> float:
    """The compiled steps per second over the uncompiled ones, with SB3's CNN on 84x84 images and batches of 32."""
    from stable_baselines3.common.envs import FakeImageEnv

    settings = dict(batch_size=32, buffer_size=1000, device="cpu")
    models = [
        sb3_maxent.SAC("CnnPolicy", FakeImageEnv(discrete=False), compile=mode, **settings).learn(105)
        for mode in (False, True)
    ]
    rounds = [[seconds(partial(model.learn, 5, reset_num_timesteps=False)) for model in models] for _ in range(15)]
    return statistics.median(uncompiled / compiled for uncompiled, compiled in rounds)


def in_a_new_process(function: partial) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function)


if __name__ == "__main__":
    pin(1)
    print("| | Empty cache | Cached |\n|---|---|---|")
    for name in ("SAC", "SQL"):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            empty, cached = (in_a_new_process(partial(first_update, name)) for _ in range(2))
        print(f"| `{name}` | {empty:.0f} s | {cached:.1f} s |", flush=True)
    del os.environ["TORCHINDUCTOR_CACHE_DIR"]
    print(f"\nOn images, compiled runs are {in_a_new_process(partial(gain_on_images)):.2f} times as fast as uncompiled ones.")
