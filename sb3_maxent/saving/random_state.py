"""The random generators that training draws from, besides those of the environments."""

import random
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces


def capture_random_state(action_space: spaces.Space, device: th.device) -> dict[str, Any]:
    """Return the state of Python's, NumPy's and PyTorch's global generators, and that of the warm-up actions."""
    torch_states = {"cpu": th.get_rng_state().numpy()}
    if device.type != "cpu":
        torch_states[device.type] = th.get_device_module(device).get_rng_state(device).numpy()
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch_states,
        "action_space": action_space.np_random.bit_generator.state,
    }


def restore_random_state(state: dict[str, Any], action_space: spaces.Space, device: th.device) -> None:
    """Undo ``capture_random_state``. The generator of a device that the state has not seen is left alone."""
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    th.set_rng_state(th.tensor(state["torch"]["cpu"]))
    if device.type != "cpu" and device.type in state["torch"]:
        th.get_device_module(device).set_rng_state(th.tensor(state["torch"][device.type]), device)
    action_space.np_random.bit_generator.state = state["action_space"]
