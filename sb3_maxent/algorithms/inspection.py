"""
Ask a model for its Q-values, soft values, samples and densities, in NumPy and in the environment's units.

The model's methods of the same names call these, and describe their arguments.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.checks import check_count
from sb3_maxent.observations import Observation, n_rows
from sb3_maxent.spaces import make_codec

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def q_values(model: MaxEntAlgorithm, obs: Observation, actions: np.ndarray) -> np.ndarray:
    with _inspecting(model, obs) as (obs_tensor, batch_shape):
        coded, shape = _coded(model, actions, batch_shape)
        latents, _ = model._latents_for_actions(obs_tensor, coded)
        values = model.critic.lowest(obs_tensor, latents)
    return values.cpu().numpy().reshape(shape) * model._reward_unit()


def soft_value(model: MaxEntAlgorithm, obs: Observation, n_samples: int) -> np.ndarray:
    with _inspecting(model, obs) as (obs_tensor, batch_shape):
        values = model._learner().soft_value(obs_tensor, check_count("n_samples", n_samples, low=2))
    return values.cpu().numpy().reshape(batch_shape) * model._reward_unit()


def sample_actions(model: MaxEntAlgorithm, obs: Observation, n: int) -> np.ndarray:
    codec, n = make_codec(model.action_space), check_count("n", n)
    with _inspecting(model, obs) as (obs_tensor, batch_shape):
        latents = model.actor.draw(model.actor.features(obs_tensor), n).actions
        stored = codec.decode(model._actions_for_latents(obs_tensor, latents))
    return codec.to_env(stored.cpu().numpy().reshape(*batch_shape, n, *codec.shape))


def log_prob(model: MaxEntAlgorithm, obs: Observation, actions: np.ndarray) -> np.ndarray:
    with _inspecting(model, obs) as (obs_tensor, batch_shape):
        coded, shape = _coded(model, actions, batch_shape)
        latents, log_det = model._latents_for_actions(obs_tensor, coded)
        coded_log_prob = model.actor.log_prob(model.actor.features(obs_tensor), latents) + log_det
    log_probs = coded_log_prob.cpu().numpy().reshape(shape) - make_codec(model.action_space).log_scale
    if isinstance(space := model.action_space, spaces.Box):
        actions = np.asarray(actions, space.dtype)
        is_inside = ((space.low <= actions) & (actions <= space.high)).reshape(*shape, -1).all(-1)
        return np.where(is_inside, log_probs, -np.inf)[()]
    return log_probs


@contextmanager
def separate_randomness(model: MaxEntAlgorithm) -> Iterator[None]:
    """Inside, PyTorch draws from a stream that training does not use."""
    with th.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
        seed = int(model._inspection_rng.integers(2**62))
        th.default_generator.manual_seed(seed)
        if model.device.type == "cuda":
            with th.cuda.device(model.device):
                th.cuda.manual_seed(seed)
        yield


@contextmanager
def _inspecting(model: MaxEntAlgorithm, obs: Observation) -> Iterator[tuple[PyTorchObs, tuple[int, ...]]]:
    """Give raw observations as a normalized batch of tensors, and the shape of that batch: (B,), or () for a single one."""
    obs_tensor, is_batch = model._policy_input(model._normalized(obs))
    model.policy.set_training_mode(False)
    with th.no_grad(), separate_randomness(model):
        yield obs_tensor, (n_rows(obs_tensor),) if is_batch else ()


def _coded(model: MaxEntAlgorithm, actions: np.ndarray, batch_shape: tuple[int, ...]) -> tuple[th.Tensor, tuple[int, ...]]:
    """Env actions as coded ones (B, N, A), and the shape of one result for each."""
    codec, actions = make_codec(model.action_space), np.asarray(actions)
    shape = actions.shape[: actions.ndim - len(codec.shape)]
    if actions.shape != (*shape, *codec.shape) or shape[: len(batch_shape)] != batch_shape:
        expected = (*batch_shape, *codec.shape)
        raise ValueError(f"actions must have shape {expected}, or a further axis for N of them, not {actions.shape}.")
    stored = codec.from_env(actions).reshape(*(batch_shape or (1,)), -1, int(np.prod(codec.shape)))
    return codec.encode(th.as_tensor(stored.astype(np.float32), device=model.device)), shape
