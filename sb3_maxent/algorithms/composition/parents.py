"""The models that are composed: opening them, checking that they fit together, and drawing from their experience."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.algorithms.arguments import special_features
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.buffers.chained import terminations
from sb3_maxent.buffers.checkpointing import read_replay
from sb3_maxent.buffers.state import next_observations
from sb3_maxent.layout import check_same_order
from sb3_maxent.observations import Observation, map_parts, n_rows, subspaces
from sb3_maxent.replay.state_sample import MAX_STATES
from sb3_maxent.saving.finding import open_model

Parent = MaxEntAlgorithm | str | PathLike[str]


def open_parents(models: Sequence[Parent], device: str) -> list[MaxEntAlgorithm]:
    """Load those that are given as paths, and refuse any that cannot be composed with the first."""
    if not isinstance(models, list | tuple) or not models:
        raise ValueError(f"models must be a list of models or of their paths, not {models!r}.")
    parents = [open_model(model, device) if isinstance(model, str | PathLike) else model for model in models]
    for number, parent in enumerate(parents, start=1):
        _check(f"Model {number}", parent, parents[0])
    for path, parent in zip(models, parents, strict=True):
        if isinstance(path, str | PathLike):
            stored_spaces = parent.observation_space, parent.policy.codec.stored_space
            parent.replay_buffer = read_replay(Path(path).expanduser(), *stored_spaces)
    return parents


def _check(name: str, parent: Any, first: MaxEntAlgorithm) -> None:
    if not isinstance(parent, MaxEntAlgorithm):
        raise ValueError(f"{name} is a {type(parent)}. Pass one of this package's SQL or SAC models, or the path of one.")
    if features := special_features(parent):
        raise ValueError(f"{name} has {' and '.join(features)}, with which models cannot be composed.")
    for kind in ("observation_space", "action_space"):
        if getattr(parent.policy, kind) is not getattr(parent, kind):
            raise ValueError(
                f"{name} is a {type(parent).__name__}, whose critic values skills or latents, and not just the "
                "environment's states and actions. Pass SQL or SAC models."
            )
        if getattr(parent, kind) != getattr(first, kind):
            raise ValueError(
                f"{name} has the {kind} {getattr(parent, kind)}, but model 1 has {getattr(first, kind)}. "
                "Only tasks that differ in nothing but their rewards can be composed."
            )
        check_same_order(name, getattr(parent, kind), getattr(first, kind))
    if float(parent.owners.temperature()) == 0:
        raise ValueError(f"{name} has ent_coef=0, so its policy is not exp(Q / ent_coef). Train it with a temperature.")
    if getattr(parent, "action_prior", "uniform") != "uniform":
        raise ValueError(f"{name} has an action_prior, so its policy is not exp(Q / ent_coef). Train it with the uniform one.")


class Transitions(NamedTuple):
    """B single steps without their rewards: raw observations, actions as replay holds them, and terminations."""

    observations: Observation
    actions: np.ndarray
    next_observations: Observation
    terminated: np.ndarray


class States(NamedTuple):
    """Raw observations (N, ...), and the number of steps that they stand for."""

    observations: Observation
    size: int


def known_states(model: MaxEntAlgorithm) -> States | None:
    """A view of the states in the model's replay buffer or dataset, or else the sample that it or its run has kept."""
    replay = model.owners.replay
    buffer = replay.buffer if replay.has_steps else replay.dataset
    if buffer is not None:
        space = subspaces(model.observation_space)
        flat = map_parts(lambda part, kind: part[: buffer.size()].reshape(-1, *kind.shape), buffer.observations, space)
        return States(flat, n_rows(flat))
    if replay.state_sample is None:
        return None
    return States(replay.state_sample, _experience(model, n_rows(replay.state_sample)))


def played_states(model: MaxEntAlgorithm, env: VecEnv) -> States:
    """The states that the model's policy meets in an env with raw observations. Its envs take turns at giving one."""
    states, obs = [], cast(Observation, env.reset())
    for step in range(MAX_STATES):
        states.append(_take(obs, [step % env.num_envs]))
        obs = cast(Observation, env.step(model.predict(model.owners.collector.normalized(obs))[0])[0])
    return States(_joined(states), _experience(model, MAX_STATES))


def _experience(model: MaxEntAlgorithm, n_states: int) -> int:
    """The steps that a sample of the model's states stands for."""
    return max(min(model.num_timesteps, model.buffer_size), n_states)


def draw_states(sources: Sequence[States], n: int, rng: np.random.Generator) -> Observation:
    """``n`` states, from each source in proportion to its size."""
    counts = _shares([source.size for source in sources], n, rng)
    indices = [rng.integers(n_rows(source.observations), size=count) for source, count in zip(sources, counts, strict=True)]
    return _joined([_take(source.observations, rows) for source, rows in zip(sources, indices, strict=True)])


def draw_transitions(buffers: Sequence[Any], n: int, rng: np.random.Generator) -> Transitions:
    """``n`` transitions, likewise. A buffer's own ``sample`` might sum several steps, prioritize, or replace goals."""
    counts = _shares([buffer.size() * buffer.n_envs for buffer in buffers], n, rng)
    batches = [
        _read(buffer, rng.integers(buffer.size(), size=count), rng.integers(buffer.n_envs, size=count))
        for buffer, count in zip(buffers, counts, strict=True)
        if count > 0
    ]
    return Transitions(*map(_joined, zip(*batches, strict=True)))


def _read(buffer: ReplayBuffer, rows: np.ndarray, envs: np.ndarray) -> Transitions:
    following, terminated = next_observations(buffer, rows, envs), terminations(buffer, rows, envs)
    return Transitions(_take(buffer.observations, (rows, envs)), buffer.actions[rows, envs], following, terminated)


def _shares(sizes: list[int], n: int, rng: np.random.Generator) -> np.ndarray:
    return rng.multinomial(n, np.divide(sizes, sum(sizes)))


def _take(observations: Observation, index: Any) -> Observation:
    return map_parts(lambda part: part[index], observations)


def _joined(batches: Sequence[Any]) -> Any:
    return map_parts(lambda *pieces: np.concatenate(pieces), *batches)
