"""Read a replay buffer, or its pickle, as a dataset."""

import pickle
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.conversion import ENV_ACTIONS
from sb3_maxent.buffers.state import held_rows, next_observations
from sb3_maxent.datasets.containers import LoggedData, check_fits, refusing_damage
from sb3_maxent.masks import has_mask_key
from sb3_maxent.observations import map_parts
from sb3_maxent.saving.migrations import migrate


def read_pickle(path: Path) -> LoggedData:
    """Read the file that ``save_replay_buffer`` wrote."""
    check_fits(path, path.stat().st_size)
    with refusing_damage(path, "a pickled replay buffer"), path.open("rb") as file:
        buffer = pickle.load(file)
    if not isinstance(buffer, ReplayBuffer):
        raise ValueError(f"{path} holds a {type(buffer).__name__}, not a replay buffer. Save arrays as an .npz file.")
    return read_buffer(buffer, path)


def read_buffer(buffer: ReplayBuffer, path: Path | None = None) -> LoggedData:
    """
    Copy a buffer's transitions, one env's after another's, so that further training cannot change them.

    :param buffer: Any of SB3's buffers or of ours
    :param path: The file that it was just read from, if any. Such a buffer is emptied on the way, to save memory.
    """
    if (meaning := getattr(buffer, "action_meaning", ENV_ACTIONS)) != ENV_ACTIONS:
        raise ValueError(f"The replay buffer has the action_meaning {meaning!r}, but a dataset needs {ENV_ACTIONS!r}.")
    ring = held_rows(buffer)
    if len(ring) == 0:
        raise ValueError("The dataset is empty: the replay buffer holds no transitions.")
    at = np.tile(ring, buffer.n_envs), np.repeat(np.arange(buffer.n_envs), len(ring))
    arrays = read_outcomes(buffer)
    for key in ("next_observations", "observations", "actions"):
        is_next = key == "next_observations"
        arrays[key] = next_observations(buffer, *at) if is_next else map_parts(itemgetter(at), getattr(buffer, key))
        if path is not None:
            vars(buffer).pop(key, None)
    location = None if path is None else str(path)
    return LoggedData(arrays, *_env_spaces(buffer), location, (buffer.observation_space, buffer.action_space))


def read_outcomes(buffer: ReplayBuffer) -> dict[str, Any]:
    """The rewards and the two flags of a buffer's transitions, one env's after another's."""
    ring = held_rows(buffer)
    dones, truncations = buffer.dones[ring] > 0, buffer.timeouts[ring] > 0  # (rows, n_envs)
    terminations = dones & ~truncations
    if isinstance(buffer, ChainedReplayBuffer):
        truncations[:-1] |= ~buffer.continues[ring[1:]]
    truncations[-1] = True
    outcomes = {"rewards": buffer.rewards[ring], "terminations": terminations, "truncations": truncations & ~terminations}
    return {key: values.T.ravel() for key, values in outcomes.items()}


def _env_spaces(buffer: ReplayBuffer) -> tuple[spaces.Space | None, spaces.Space | None]:
    """Our models add masks to observations and flatten structured actions. A space that may have been made so is unknown."""
    observations, actions = buffer.observation_space, buffer.action_space
    if not hasattr(buffer, "action_meaning"):
        return observations, actions
    env_actions = migrate("replay_buffer", vars(buffer))["env_action_space"]
    return None if has_mask_key(observations) else observations, env_actions
