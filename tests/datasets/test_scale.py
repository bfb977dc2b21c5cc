"""A million transitions of HalfCheetah's size. ``pytest -s`` shows the figures."""

import time
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import save_to_pkl

from sb3_maxent.datasets import identify, save_dataset
from tests.datasets.examples import convert, needs_minari

N_EPISODES = LENGTH = 1000
N_ENVS = 4
OBSERVATIONS, ACTIONS = spaces.Box(-np.inf, np.inf, (17,), np.float64), spaces.Box(-1, 1, (6,))


def million():
    rng, n_rows = np.random.default_rng(0), N_EPISODES * LENGTH
    states = rng.random((N_EPISODES, LENGTH + 1, 17))
    return {
        "observations": states[:, :-1].reshape(n_rows, -1),
        "actions": rng.random((n_rows, 6), np.float32),
        "rewards": rng.random(n_rows, np.float32),
        "next_observations": states[:, 1:].reshape(n_rows, -1),
        "terminations": np.zeros(n_rows, bool),
        "truncations": np.arange(n_rows) % LENGTH == LENGTH - 1,
    }


def save_as_buffer(data, path):
    """A ring of several envs that has wrapped around."""
    buffer = ReplayBuffer(N_EPISODES * LENGTH, OBSERVATIONS, ACTIONS, "cpu", N_ENVS)
    buffer.full, buffer.pos = True, 123
    for key, array in data.items():
        ring = getattr(buffer, {"terminations": "dones", "truncations": "timeouts"}.get(key, key))
        ring[:] = np.roll(array.reshape(N_ENVS, len(ring), *ring.shape[2:]).swapaxes(0, 1), buffer.pos, axis=0)
    buffer.dones[:] = buffer.timeouts
    save_to_pkl(path, buffer)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["data.npz", "buffer.pkl", pytest.param("minari", marks=needs_minari)])
def test_a_million_transitions_load_in_ten_seconds_and_twice_their_size(name, tmp_path):
    data, path = million(), tmp_path / name
    size, expected = sum(array.nbytes for array in data.values()), identify(convert(data, OBSERVATIONS, ACTIONS))
    if name == "buffer.pkl":
        save_as_buffer(data, path)
    else:
        save_dataset(data | {"observation_space": OBSERVATIONS, "action_space": ACTIONS}, path)
    del data

    start = time.process_time()
    assert identify(convert(path, OBSERVATIONS, ACTIONS)) == expected
    seconds = time.process_time() - start
    tracemalloc.start()
    try:
        convert(path, OBSERVATIONS, ACTIONS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    print(f"{name}: {seconds:.1f} s, and at most {peak / size:.2f} times {size / 1e6:.0f} MB")
    assert seconds < 10
    assert peak < 2 * size
