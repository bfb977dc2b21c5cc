"""
Ask a model for its Q-values, soft values, samples, densities or ONNX graph, in the environment's units.

The public functions are methods of every model. Each takes raw observations, applies the normalization that training used,
and leaves training's random generators as they were.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.checks import check_count
from sb3_maxent.export import DeployedPolicy, write_onnx
from sb3_maxent.networks.normalization import observation_moments
from sb3_maxent.observations import Observation, n_rows
from sb3_maxent.spaces import make_codec

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def q_values(model: MaxEntAlgorithm, obs: Observation, actions: np.ndarray) -> np.ndarray:
    """
    The lowest of the critics' soft Q-values, in units of the environment's reward.

    :param obs: One observation, or a batch of B
    :param actions: One action or N for each observation
    :return: One value for each action
    """
    with _inspecting(model, obs) as (obs_tensor, batch_shape):
        coded, shape = _coded(model, actions, batch_shape)
        latents, _ = model._latents_for_actions(obs_tensor, coded)
        values = model.critic.lowest(obs_tensor, latents)
    return values.cpu().numpy().reshape(shape) * model._reward_unit()


def soft_value(model: MaxEntAlgorithm, obs: Observation, n_samples: int = 64) -> np.ndarray:
    """
    The expected discounted sum of rewards and entropy bonuses, in units of the environment's reward.
    As in training, entropy is that of actions scaled to [-1, 1].

    :param obs: One observation, or a batch
    :param n_samples: Number of continuous actions in each state's estimate
    """
    with _inspecting(model, obs) as (obs_tensor, batch_shape):
        values = model._learner().soft_value(obs_tensor, check_count("n_samples", n_samples, low=2))
    return values.cpu().numpy().reshape(batch_shape) * model._reward_unit()


def sample_actions(model: MaxEntAlgorithm, obs: Observation, n: int) -> np.ndarray:
    """
    Independent draws from the policy.

    :param obs: One observation, or a batch of B
    :param n: Number of actions for each
    :return: (n, ...) or (B, n, ...)
    """
    codec, n = make_codec(model.action_space), check_count("n", n)
    with _inspecting(model, obs) as (obs_tensor, batch_shape):
        latents = model.policy.draw(obs_tensor, n)
        stored = codec.decode(model._actions_for_latents(obs_tensor, latents))
    return codec.to_env(stored.cpu().numpy().reshape(*batch_shape, n, *codec.shape))


def log_prob(model: MaxEntAlgorithm, obs: Observation, actions: np.ndarray) -> np.ndarray:
    """
    The policy's log density per unit of the environment's actions, or its log probability if they are discrete.

    :param obs: One observation, or a batch of B
    :param actions: One action or N for each observation
    """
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


def export_onnx(model: MaxEntAlgorithm, path: str | Path) -> Path:
    """
    Write ``predict(deterministic=True)`` as an ONNX graph, from a batch of raw observations to the environment's actions.

    An existing file is replaced only by a graph that ONNX Runtime has run correctly. This needs the ``onnx`` extra.

    :param path: The file to write; ``.onnx`` is added if it ends otherwise
    :return: The file
    """
    moments = observation_moments(model._active_normalizer)
    env_spaces = model.observation_space, model.action_space
    return write_onnx(DeployedPolicy(model._greedy_network(), *env_spaces, moments, model._channels_last), model.device, path)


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
