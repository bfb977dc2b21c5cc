"""Measure the resident memory of a full replay buffer of 48x48 RGB images, compact against the default."""

import argparse
import multiprocessing

import numpy as np
import psutil
from gymnasium import spaces

from sb3_maxent.buffers import make_replay_buffer

IMAGES = spaces.Box(0, 255, (3, 48, 48), np.uint8)
ACTIONS = spaces.Box(-1, 1, (6,))


def resident_bytes(buffer_size: int, episode_length: int, compact: bool) -> int:
    """Return how much this process grows by building a buffer and going twice around its ring."""
    before = psutil.Process().memory_info().rss
    buffer = make_replay_buffer(buffer_size, IMAGES, ACTIONS, device="cpu", compact=compact)
    obs = IMAGES.sample()[None]
    for step in range(1, 2 * buffer_size + 1):
        next_obs, done = obs + 1, step % episode_length == 0
        buffer.add(obs, next_obs, np.ones((1, 6)), np.ones(1), np.array([done]), [{"TimeLimit.truncated": done}])
        obs = IMAGES.sample()[None] if done else next_obs
    return psutil.Process().memory_info().rss - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--buffer-size", type=int, default=50_000)
    parser.add_argument("--episode-lengths", type=int, nargs="+", default=[1000, 100, 25, 10])
    args = parser.parse_args()

    print("| Episode length | Default (MB) | Compact (MB) | Share |\n|---|---|---|---|")
    # A new process for each measurement, so that none reuses the memory of another.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for length in args.episode_lengths:
            default, compact = (pool.apply(resident_bytes, (args.buffer_size, length, flag)) for flag in (False, True))
            print(f"| {length} | {default / 1e6:.0f} | {compact / 1e6:.0f} | {compact / default:.1%} |")


if __name__ == "__main__":
    main()
