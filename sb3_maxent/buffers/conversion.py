"""Move transitions into a buffer with other settings: another size, number of envs, or way to store and sample them."""

import warnings
from operator import itemgetter
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_maxent.buffers.chained import ChainedReplayBuffer, with_off_policy
from sb3_maxent.buffers.state import added_attributes, held_rows, next_observations
from sb3_maxent.observations import Observation, map_parts, parts

# What the transitions are, which no conversion changes. Only the buffers that our models build have the last.
CONTENTS = ("obs_shape", "action_dim", "action_meaning")
# That meaning, unless an algorithm stores skills or latents.
ENV_ACTIONS = "actions of the env"
# These settings can be changed on a buffer at any time.
TUNABLE = ("priority_exponent", "initial_beta", "priority_epsilon", "motion_share")
# The attributes that decide what a buffer holds and gives. Its discount can simply be assigned.
SETTINGS = (
    *("buffer_size", "n_envs", "optimize_memory_usage", "handle_timeout_termination", "n_steps"),
    *TUNABLE,
    *("n_sampled_goal", "goal_selection_strategy", "copy_info_dict"),
)


def describe(buffer: ReplayBuffer) -> dict[str, Any]:
    """The buffer's class, and those of the contents and settings that it has."""
    return {"class": type(buffer), **{name: getattr(buffer, name) for name in (*CONTENTS, *SETTINGS) if hasattr(buffer, name)}}


def differences(buffer: ReplayBuffer, wanted: dict[str, Any]) -> list[str]:
    """The settings in which a buffer is not as described. Transitions of another kind raise an error."""
    found = describe(buffer)
    unequal = [name for name, value in wanted.items() if found.get(name, value) != value]
    if name := next(filter(CONTENTS.__contains__, unequal), None):
        raise ValueError(
            f"The replay buffer has the {name} {found[name]!r}, but this model needs {wanted[name]!r}. Its transitions "
            "come from another task or algorithm."
        )
    return unequal


def copy_transitions(source: ReplayBuffer, target: ReplayBuffer) -> None:
    """Add the source's transitions to an empty target, each env's in their order. If not all fit, the newest are kept."""
    _check_convertible(source, target)
    rows, envs = _arrange(source, target)
    # These two would take the next row for the next step, unless a time limit says otherwise.
    needs_cuts = isinstance(target, HerReplayBuffer | NStepReplayBuffer)
    for step, at in enumerate(zip(rows, envs, strict=True)):
        next_obs, dones, timeouts = next_observations(source, *at), source.dones[at] > 0, source.timeouts[at] > 0
        if needs_cuts:
            is_last = step + 1 == len(rows)
            jumps = source.n_envs != target.n_envs if is_last else _differ(next_obs, source, rows[step + 1], envs[step + 1])
            dones, timeouts = dones | jumps, timeouts | (jumps & ~dones)
        infos: Any = source.infos[at] if getattr(target, "copy_info_dict", False) else [{}] * target.n_envs  # type: ignore[attr-defined]
        infos = [{**info, "TimeLimit.truncated": timeout} for info, timeout in zip(infos, timeouts.tolist(), strict=True)]
        if isinstance(source, ChainedReplayBuffer) and isinstance(target, ChainedReplayBuffer):
            infos = with_off_policy(infos, source.off_policy[at])
        obs = map_parts(itemgetter(at), source.observations)
        target.add(obs, next_obs, source.actions[at], source.rewards[at], dones, infos)  # type: ignore[arg-type]


def _arrange(source: ReplayBuffer, target: ReplayBuffer) -> tuple[np.ndarray, np.ndarray]:
    """The source's row and env for each place in the target, twice (rows, n_envs). Envs' streams are joined, and cut anew."""
    rows = held_rows(source)
    n_held = len(rows) * source.n_envs
    n_rows = min(n_held // target.n_envs, target.buffer_size)
    n_kept = n_rows * target.n_envs
    if n_kept < n_held:
        warnings.warn(
            f"Of the replay's {n_held:,} transitions, the oldest {n_held - n_kept:,} are left out: this model's buffer_size "
            f"and number of envs give room for {n_kept:,}.",
            stacklevel=2,
        )
    steps, envs = np.divmod(np.arange(n_held - n_kept, n_held), source.n_envs)
    by_env = np.argsort(envs, kind="stable").reshape(target.n_envs, n_rows).T
    return rows[steps[by_env]], envs[by_env]


def _differ(observations: Observation, source: ReplayBuffer, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
    """Which of the observations are not those that the source has at these places."""
    unequal = map_parts(
        lambda ours, all_: (ours != all_[rows, envs]).reshape(len(rows), -1), observations, source.observations
    )
    return np.hstack(parts(unequal)).sum(1) > 0


def _check_convertible(source: ReplayBuffer, target: ReplayBuffer) -> None:
    if lost := [name for name in added_attributes(source) if isinstance(vars(source)[name], np.ndarray)]:
        raise ValueError(
            f"The replay buffer differs from this model's in its {', '.join(differences(source, describe(target)))}, and "
            f"{type(source).__name__}.{lost[0]} cannot be converted. Give the model the buffer's settings."
        )
    if getattr(target, "copy_info_dict", False) and not getattr(source, "copy_info_dict", False):
        raise ValueError("This model's replay has copy_info_dict=True, but the transitions were stored without their infos.")
