"""
A replay buffer's state as named arrays, in two parts: *rows*, which never change until the ring overwrites them and so need
saving only once, and *bookkeeping*, which is everything else. Settings belong to neither: the constructor restores them.

The names are part of the checkpoint format and are listed in docs/replay.md. Add to them, but never change one.
"""

import warnings
from collections.abc import MutableMapping, MutableSequence, MutableSet
from operator import itemgetter
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.buffers.chained import ChainedReplayBuffer
from sb3_maxent.buffers.prioritized import PrioritizedReplayBuffer
from sb3_maxent.observations import Observation, map_parts
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.saving.plain_data import from_bytes, is_plain, to_bytes

Arrays = dict[str, np.ndarray]

# The attributes of SB3's buffers and ours. Any other was added by a user's subclass.
_KNOWN_ATTRIBUTES = {
    *("buffer_size", "observation_space", "action_space", "obs_shape", "action_dim", "device", "n_envs", "pos", "full"),
    *("optimize_memory_usage", "handle_timeout_termination", "n_steps", "gamma", "action_meaning"),
    *("observations", "next_observations", "actions", "rewards", "dones", "timeouts"),
    *("env", "copy_info_dict", "goal_selection_strategy", "infos", "ep_start", "ep_length", "_current_ep_start"),
    *("n_sampled_goal", "her_ratio", "motion_share", "continues", "off_policy", "final_observations"),
    *("priority_exponent", "initial_beta", "priority_epsilon", "priorities", "max_priority", "beta"),
    "last_next_observations",
}
_MUTABLE_TYPES = (
    MutableSequence,
    MutableMapping,
    MutableSet,
    np.ndarray,
    th.Tensor,
    np.random.Generator,
    np.random.RandomState,
)


def read_rows(buffer: ReplayBuffer, start: int, stop: int) -> Arrays:
    """
    Return a copy of the filled rows [start, stop). All arrays are numeric, except HER's ``infos``.

    Each is in the ring's order, but a compact buffer's ``final_observations`` has one entry per chain, not per row.
    """
    rows = {name: array[start:stop].copy() for name, array in _row_arrays(buffer).items()}
    if isinstance(buffer, ChainedReplayBuffer) and buffer.optimize_memory_usage:
        chain_starts = buffer.flat_indices(start, stop)[~buffer.continues[start:stop]]
        rows |= {name: finals[chain_starts] for name, finals in _attributes(buffer, "final_observations").items()}
    return rows


def write_rows(buffer: ReplayBuffer, start: int, rows: Arrays) -> None:
    """Put back what ``read_rows`` returned. Segments may overlap: write the oldest first."""
    stop = start + len(rows["rewards"])
    _fill({name: array[start:stop] for name, array in _row_arrays(buffer).items()}, migrate("rows", rows))
    if isinstance(buffer, ChainedReplayBuffer) and buffer.optimize_memory_usage:
        indices = buffer.flat_indices(start, stop)
        for name, finals in _attributes(buffer, "final_observations").items():
            del finals[indices.ravel()]
            finals[indices[~buffer.continues[start:stop]]] = _get(rows, name)


def read_bookkeeping(buffer: ReplayBuffer) -> Arrays:
    """Return a copy of all state that is not in the rows. Its size follows what is filled, not the capacity."""
    state = {"pos": buffer.pos, "full": buffer.full, **_changing_arrays(buffer), **_read_extras(buffer)}
    if isinstance(buffer, PrioritizedReplayBuffer):
        priorities = buffer.priorities[buffer.flat_indices(0, buffer.size())]
        state |= {"priorities": priorities, "max_priority": buffer.max_priority, "beta": buffer.beta}
    return {name: np.array(value, order="C") for name, value in state.items()}


def write_bookkeeping(buffer: ReplayBuffer, state: Arrays) -> None:
    """Put back what ``read_bookkeeping`` returned, in a freshly built buffer whose rows have been written."""
    buffer.pos, buffer.full = state["pos"].item(), state["full"].item()
    _fill(_changing_arrays(buffer), state)
    if isinstance(buffer, PrioritizedReplayBuffer):
        buffer.priorities[buffer.flat_indices(0, buffer.size())] = _get(state, "priorities")
        buffer.max_priority, buffer.beta = state["max_priority"].item(), state["beta"].item()
    _write_extras(buffer, state)


def _row_arrays(buffer: ReplayBuffer) -> Arrays:
    names = ["observations", "next_observations", "actions", "rewards", "continues", "off_policy", "ep_start"]
    if not _rewrites_dones(buffer):
        names += ["dones", "timeouts"]
    if getattr(buffer, "copy_info_dict", False):
        names.append("infos")
    return _attributes(buffer, *names)


def _changing_arrays(buffer: ReplayBuffer) -> Arrays:
    """Return views of the arrays that are bookkeeping."""
    per_row = ["ep_length", "dones", "timeouts"] if _rewrites_dones(buffer) else []
    arrays = {name: array[: buffer.size()] for name, array in _attributes(buffer, *per_row).items()}
    if isinstance(buffer, HerReplayBuffer):
        arrays["current_ep_start"] = buffer._current_ep_start
    if is_sb3_compact(buffer):
        arrays["last_next_observations"] = buffer.observations[buffer.pos]
    return arrays | _attributes(buffer, "last_next_observations")


def _rewrites_dones(buffer: ReplayBuffer) -> bool:
    """Tell whether SB3 may truncate an episode of this buffer after the fact."""
    return isinstance(buffer, HerReplayBuffer) or is_sb3_compact(buffer)


def is_sb3_compact(buffer: ReplayBuffer) -> bool:
    """Tell whether the buffer stores each observation once, in SB3's way."""
    return buffer.optimize_memory_usage and not isinstance(buffer, ChainedReplayBuffer)


def added_attributes(buffer: ReplayBuffer) -> list[str]:
    """Return the names of the attributes that a user's subclass added."""
    return sorted(vars(buffer).keys() - _KNOWN_ATTRIBUTES)


def _read_extras(buffer: ReplayBuffer) -> dict[str, Any]:
    """Return the plain data that a subclass added. Nothing says when it changes, so all is bookkeeping."""
    extras: dict[str, Any] = {}
    for name, value in _attributes(buffer, *added_attributes(buffer)).items():
        if isinstance(value, int | float | np.generic | np.ndarray) and np.asarray(value).dtype.kind in "biuf":
            if isinstance(value, np.ndarray) and value.shape[:2] in ((buffer.buffer_size,), buffer.rewards.shape):
                extras[f"extra_rows/{name}"] = value[: buffer.size()]
            else:
                extras[f"extra/{name}"] = value
        elif isinstance(value, _MUTABLE_TYPES) and is_plain(value):
            extras[f"extra_plain/{name}"] = np.frombuffer(to_bytes(value), np.uint8)
        elif isinstance(value, _MUTABLE_TYPES):
            warnings.warn(
                f"Checkpoints leave out {type(buffer).__name__}.{name}, so a resumed run may differ. "
                "Keep a buffer's state in numbers, arrays and tensors, or lists and dicts of them.",
                stacklevel=1,
            )
    return extras


def _write_extras(buffer: ReplayBuffer, state: Arrays) -> None:
    for name, saved in state.items():
        kind, _, path = name.partition("/")
        attribute, _, key = path.partition("/")
        if kind == "extra_rows" and path in (arrays := _attributes(buffer, attribute)):
            arrays[path][: len(saved)] = saved
        elif kind in ("extra", "extra_rows", "extra_plain"):
            owner, slot = (vars(buffer).setdefault(attribute, {}), key) if key else (vars(buffer), attribute)
            if kind == "extra_plain":
                owner[slot] = from_bytes(saved.tobytes(), getattr(owner.get(slot), "device", buffer.device))
            else:
                is_number = saved.ndim == 0 and not isinstance(owner.get(slot), np.ndarray)
                owner[slot] = saved.item() if is_number else saved.copy()


def _attributes(buffer: ReplayBuffer, *names: str) -> dict[str, Any]:
    """Return those of the attributes that the buffer has. A dictionary gives one entry per key, called ``name/key``."""
    found: dict[str, Any] = {}
    for name in names:
        value = getattr(buffer, name, None)
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            found |= {f"{name}/{key}": part for key, part in value.items()}
        elif value is not None:
            found[name] = value
    return found


def _fill(views: Arrays, saved: Arrays) -> None:
    for name, view in views.items():
        if _get(saved, name).shape != view.shape:
            raise _mismatch(f"{name!r} has the shape {saved[name].shape}, where this buffer has room for {view.shape}")
    for name, view in views.items():
        view[:] = saved[name]


def _get(saved: Arrays, name: str) -> np.ndarray:
    if name not in saved:
        raise _mismatch(f"it has no {name!r}")
    return saved[name]


def _mismatch(cause: str) -> ValueError:
    return ValueError(
        f"The saved replay does not fit this buffer: {cause}. "
        "Use the same spaces, number of envs and replay settings as when it was saved."
    )


def can_sample(buffer: ReplayBuffer) -> bool:
    """Tell, in constant time, whether ``buffer.sample`` has anything to draw."""
    if isinstance(buffer, HerReplayBuffer):
        # It draws from finished episodes only, and each env's latest one is the last to be overwritten.
        return bool(buffer.ep_length[buffer._current_ep_start - 1, np.arange(buffer.n_envs)].any())
    return buffer.size() > 0


def held_rows(buffer: ReplayBuffer) -> np.ndarray:
    """The rows of the ring that hold transitions, the oldest first."""
    rows = (np.arange(buffer.size()) + buffer.pos * buffer.full) % buffer.buffer_size
    # In a full compact buffer of SB3's, the newest next observation has overwritten the oldest row's.
    return rows[1:] if buffer.full and is_sb3_compact(buffer) else rows


def next_observations(buffer: ReplayBuffer, rows: np.ndarray, envs: np.ndarray) -> Observation:
    """The observations on which these transitions ended, however the buffer stores them."""
    if isinstance(buffer, ChainedReplayBuffer):
        return buffer.next_observations_at(rows, envs)
    if buffer.optimize_memory_usage:
        return buffer.observations[(rows + 1) % buffer.buffer_size, envs]
    return map_parts(itemgetter((rows, envs)), buffer.next_observations)
