"""What VDS's ensemble adds to a step, and whether hindsight replay slows as it fills, in this process's CPU time."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer

from sb3_maxent import VDS

N_ROUNDS = 5
HORIZON = 50  # a round is one episode, and so includes one choice of a goal
N_COLLECTED = 10 * HORIZON
SIZES = (50_000, 500_000)


def filled_model(n_stored: int, width: int, **arguments: str) -> VDS:
    """A model with the default settings on a maze, whose buffer is filled with copies of its first episodes."""
    sizes = dict(buffer_size=n_stored, learning_starts=N_COLLECTED, policy_kwargs=dict(net_arch=[width, width]))
    model = VDS("MultiInputPolicy", "MaxEnt/MazeA-v0", seed=0, device="cpu", compile=False, **sizes, **arguments).learn(
        N_COLLECTED
    )
    buffer, rows = model.replay_buffer, np.arange(n_stored)
    per_step = [buffer.actions, buffer.rewards, buffer.dones, buffer.timeouts, buffer.ep_length]
    for array in [*buffer.observations.values(), *buffer.next_observations.values(), *per_step]:
        array[:] = array[rows % N_COLLECTED]
    buffer.ep_start[:, 0], buffer.full = rows - rows % HORIZON, True
    return model


def milliseconds(*functions: Callable[[], object], repeats: int = 1) -> list[float]:
    """The median time of each function. They take turns, after a round of warm-up."""
    rounds = np.zeros((1 + N_ROUNDS, len(functions)))
    for index in np.ndindex(rounds.shape):
        start = time.process_time()
        for _ in range(repeats):
            functions[index[1]]()
        rounds[index] = 1000 * (time.process_time() - start) / repeats
    return [statistics.median(times) for times in rounds[1:].T]


def step_times(*models: VDS) -> list[float]:
    episodes = [partial(model.learn, HORIZON, reset_num_timesteps=False) for model in models]
    return [episode / HORIZON for episode in milliseconds(*episodes)]


def main() -> None:
    th.set_num_threads(1)
    small, large = (filled_model(size, 64) for size in SIZES)
    *by_size, uniform = step_times(small, large, filled_model(SIZES[0], 64, disagreement="uniform"))
    wide = step_times(filled_model(SIZES[0], 256), filled_model(SIZES[0], 256, disagreement="uniform"))
    print("| Networks | Step with uniform goals (ms) | Step of VDS (ms) | Added |\n|---|---|---|---|")
    for width, (with_ensemble, without) in {64: (by_size[0], uniform), 256: wide}.items():
        print(f"| 2x{width} | {without:.1f} | {with_ensemble:.1f} | {with_ensemble / without - 1:.0%} |")

    print("\n| Stored transitions | `HerReplayBuffer` (ms) | `HindsightReplayBuffer` (ms) | Step of VDS, 2x64 (ms) |")
    print("|---|---|---|---|")
    for size, model, step in zip(SIZES, (small, large), by_size, strict=True):
        buffer = model.replay_buffer
        sb3s, ours = milliseconds(partial(HerReplayBuffer.sample, buffer, 256), partial(buffer.sample, 256), repeats=50)
        print(f"| {size:,} | {sb3s:.2f} | {ours:.2f} | {step:.1f} |")


if __name__ == "__main__":
    main()
