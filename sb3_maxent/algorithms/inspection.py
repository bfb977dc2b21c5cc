"""
Ask a model for its Q-values, soft values, samples, densities or ONNX graph, in the environment's units.

The public functions are methods of every model. Each takes raw observations, applies the normalization that training used,
and leaves training's random generators as they were.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.checks import check_count
from sb3_maxent.export import DeployedPolicy, write_onnx
from sb3_maxent.networks.base_model import ACTIONS_PER_PREDICTION, rows_at_once
from sb3_maxent.networks.normalization import observation_moments
from sb3_maxent.networks.privileged import without_keys
from sb3_maxent.observations import Observation, batch_size, join_results, n_rows, split_batch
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

    def values(obs_tensor: PyTorchObs, coded: th.Tensor) -> th.Tensor:
        return model.critic.lowest(obs_tensor, model._latents_for_actions(obs_tensor, coded)[0])

    return _for_each_action(values, model, obs, actions) * model._reward_unit()


def soft_value(model: MaxEntAlgorithm, obs: Observation, n_samples: int = 64) -> np.ndarray:
    """
    The expected discounted sum of rewards and entropy bonuses, in units of the environment's reward.
    As in training, entropy is that of actions scaled to [-1, 1].

    :param obs: One observation, or a batch
    :param n_samples: Number of continuous actions in each state's estimate
    """
    learner, n_samples = model._learner(), check_count("n_samples", n_samples, low=2)
    values = _in_chunks(lambda chunk: learner.soft_value(chunk, n_samples).cpu().numpy(), model, obs, n_samples)
    return values * model._reward_unit()


def sample_actions(model: MaxEntAlgorithm, obs: Observation, n: int) -> np.ndarray:
    """
    Independent draws from the policy.

    :param obs: One observation, or a batch of B
    :param n: Number of actions for each
    :return: (n, ...) or (B, n, ...)
    """
    codec, n = make_codec(model.action_space), check_count("n", n)

    def draw(obs_tensor: PyTorchObs) -> np.ndarray:
        stored = codec.decode(model._actions_for_latents(obs_tensor, model.policy.draw(obs_tensor, n)))
        return codec.to_env(stored.cpu().numpy().reshape(-1, n, *codec.shape))

    return _in_chunks(draw, model, obs, n)


def log_prob(model: MaxEntAlgorithm, obs: Observation, actions: np.ndarray) -> np.ndarray:
    """
    The policy's log density per unit of the environment's actions, or its log probability if they are discrete.

    :param obs: One observation, or a batch of B
    :param actions: One action or N for each observation
    """

    def coded_log_prob(obs_tensor: PyTorchObs, coded: th.Tensor) -> th.Tensor:
        latents, log_det = model._latents_for_actions(obs_tensor, coded)
        return model.actor.log_prob(model.actor.features(obs_tensor), latents) + log_det

    log_probs = _for_each_action(coded_log_prob, model, obs, actions) - make_codec(model.action_space).log_scale
    if isinstance(space := model.action_space, spaces.Box):
        actions = np.asarray(actions, space.dtype)
        is_inside = ((space.low <= actions) & (actions <= space.high)).reshape(*log_probs.shape, -1).all(-1)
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
    env_spaces = without_keys(model.observation_space, model.policy.critic_only_keys), model.action_space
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


def _in_chunks(
    function: Callable[[PyTorchObs], np.ndarray], model: MaxEntAlgorithm, obs: Observation, n_actions: int
) -> np.ndarray:
    """Apply a function to raw observations, as normalized batches that are small enough to have this many actions a row."""
    # However few actions are asked for, a resampled policy weighs a whole pool.
    chunks = split_batch(obs, model.observation_space, rows_at_once(model.policy, max(n_actions, ACTIONS_PER_PREDICTION)))
    batch_shape = _batch_shape(model, obs)
    model.policy.set_training_mode(False)
    with th.no_grad(), separate_randomness(model):
        results = (function(model._policy_input(model._normalized(chunk))) for chunk in chunks)
        joined = join_results(results, math.prod(batch_shape))
    return joined.reshape(batch_shape + joined.shape[1:])


def _batch_shape(model: MaxEntAlgorithm, obs: Observation) -> tuple[int, ...]:
    """(B,), or () for a single observation."""
    size = batch_size(obs, model.observation_space)
    return () if size is None else (size,)


def _for_each_action(
    function: Callable[[PyTorchObs, th.Tensor], th.Tensor], model: MaxEntAlgorithm, obs: Observation, actions: np.ndarray
) -> np.ndarray:
    """Apply a function, from observations and coded actions (B, N, A) to (B, N), to raw ones and the env's actions."""
    codec, actions, batch_shape = make_codec(model.action_space), np.asarray(actions), _batch_shape(model, obs)
    shape = actions.shape[: actions.ndim - len(codec.shape)]
    if actions.shape != (*shape, *codec.shape) or shape[: len(batch_shape)] != batch_shape:
        expected = (*batch_shape, *codec.shape)
        raise ValueError(f"actions must have shape {expected}, or a further axis for N of them, not {actions.shape}.")
    stored = codec.from_env(actions).reshape(*(batch_shape or (1,)), -1, math.prod(codec.shape)).astype(np.float32)
    remaining = th.as_tensor(stored, device=model.device)

    def apply(chunk: PyTorchObs) -> np.ndarray:
        nonlocal remaining
        own, remaining = remaining.tensor_split([n_rows(chunk)])
        # One observation alone can have more actions than fit.
        values = (function(chunk, codec.encode(part)).T.cpu().numpy() for part in own.split(rows_at_once(model.policy, 1), 1))
        return join_results(values, own.shape[1]).T

    return _in_chunks(apply, model, obs, stored.shape[1]).reshape(shape)
