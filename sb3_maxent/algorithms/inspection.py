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
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.checks import check_count
from sb3_maxent.export.graph import DeployedPolicy
from sb3_maxent.export.writing import write_onnx
from sb3_maxent.networks.actors.categorical import FORBIDDEN
from sb3_maxent.networks.base_model import ACTIONS_PER_PREDICTION, is_replaced, rows_at_once
from sb3_maxent.networks.context import as_arrays, make_context
from sb3_maxent.networks.normalization import observation_moments
from sb3_maxent.observations import Observation, batch_size, join_results, n_rows, split_batch, without_keys
from sb3_maxent.spaces import make_codec

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm


def q_values(
    model: MaxEntAlgorithm, obs: Observation, actions: Any, *, state: Any = None, action_masks: Any = None
) -> np.ndarray:
    """
    The lowest of the critics' soft Q-values, in units of the environment's reward.

    :param obs: One observation, or a batch of B
    :param actions: One action or N for each observation
    :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
    :param action_masks: As in ``predict``
    :return: One value for each action
    """

    def values(obs_tensor: PyTorchObs, coded: th.Tensor) -> th.Tensor:
        return model.critic.lowest(obs_tensor, model._latents_for_actions(obs_tensor, coded)[0])

    return _for_each_action(values, model, obs, actions, state, action_masks) * model._reward_unit()


def soft_value(
    model: MaxEntAlgorithm, obs: Observation, n_samples: int = 64, *, state: Any = None, action_masks: Any = None
) -> np.ndarray:
    """
    The expected discounted sum of rewards and entropy bonuses, in units of the environment's reward.
    As in training, entropy is that of actions scaled to [-1, 1].

    :param obs: One observation, or a batch
    :param n_samples: Number of continuous actions in each state's estimate
    :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
    :param action_masks: As in ``predict``
    """
    learner, n_samples = model._learner(), check_count("n_samples", n_samples, low=2)

    def values(chunk: PyTorchObs) -> np.ndarray:
        return learner.soft_value(chunk, n_samples).cpu().numpy()

    return _in_chunks(values, model, obs, n_samples, state, action_masks) * model._reward_unit()


def sample_actions(model: MaxEntAlgorithm, obs: Observation, n: int, *, state: Any = None, action_masks: Any = None) -> Any:
    """
    Independent draws from the policy.

    :param obs: One observation, or a batch of B
    :param n: Number of actions for each
    :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
    :param action_masks: As in ``predict``
    :return: (n, ...) or (B, n, ...), as lists for a ``Dict`` or ``Tuple`` space
    """
    codec, n = make_codec(model.action_space), check_count("n", n)

    def draw(obs_tensor: PyTorchObs) -> np.ndarray:
        stored = codec.decode(model._actions_for_latents(obs_tensor, model.policy.draw(obs_tensor, n)))
        return codec.to_env(stored.cpu().numpy().reshape(-1, n, *codec.shape))

    return codec.as_actions(_in_chunks(draw, model, obs, n, state, action_masks))


def log_prob(
    model: MaxEntAlgorithm, obs: Observation, actions: Any, *, state: Any = None, action_masks: Any = None
) -> np.ndarray:
    """
    The policy's log density per unit of the environment's actions, or its log probability if they are discrete.

    :param obs: One observation, or a batch of B
    :param actions: One action or N for each observation
    :param state: For a recurrent policy, what ``remember`` returned for the episode so far, or None at its start
    :param action_masks: As in ``predict``
    """

    def coded_log_prob(obs_tensor: PyTorchObs, coded: th.Tensor) -> th.Tensor:
        latents, log_det = model._latents_for_actions(obs_tensor, coded)
        log_probs = model.actor.log_prob(model.actor.features(obs_tensor), latents) + log_det
        return log_probs.masked_fill(log_probs < FORBIDDEN / 2, -math.inf)

    codec = make_codec(model.action_space)
    log_probs = _for_each_action(coded_log_prob, model, obs, actions, state, action_masks) - codec.log_scale
    if isinstance(space := codec.space, spaces.Box):
        actions = codec.as_array(actions).astype(space.dtype)
        is_inside = ((space.low <= actions) & (actions <= space.high)).reshape(*log_probs.shape, -1).all(-1)
        return np.where(is_inside, log_probs, -np.inf)[()]
    return log_probs


def remember(
    model: MaxEntAlgorithm, obs: Observation, actions: Any, *, state: Any = None, action_masks: Any = None
) -> tuple[np.ndarray, ...]:
    """
    A recurrent policy's state after a step, with the memories of both the actor and the critics.

    :param obs: The step's observation, or a batch
    :param actions: The action that was taken at each
    :param state: What the last call returned, or None at the episode's start
    :param action_masks: As in ``predict``
    """
    if not model.policy.is_recurrent:
        raise ValueError("remember needs a recurrent policy, such as MlpLstmPolicy.")
    model.policy.set_training_mode(False)
    inputs = model._policy_input(model._normalized(obs))
    stored = model.policy.scale_action(actions).astype(np.float32)
    if stored.size != n_rows(inputs) * math.prod(model.policy.codec.shape):
        raise ValueError(f"actions must hold one action for each of {n_rows(inputs)} observations.")
    coded = model.policy.codec.encode(th.as_tensor(stored.reshape(n_rows(inputs), -1), device=model.device))
    with th.no_grad():
        _, context = make_context(model.policy, obs, n_rows(inputs), state, None, action_masks, with_critic=True).perceive(
            model.policy, inputs
        )
    return as_arrays(context.state_after(coded))


def export_onnx(model: MaxEntAlgorithm, path: str | Path) -> Path:
    """
    Write ``predict(deterministic=True)`` as an ONNX graph, from a batch of raw observations to the environment's actions.

    With ``action_masking`` it also takes the masks, and a recurrent policy's graph takes and returns the state.
    An existing file is replaced only by a graph that ONNX Runtime has run correctly. This needs the ``onnx`` extra.

    :param path: The file to write; ``.onnx`` is added if it ends otherwise
    :return: The file
    """
    if is_replaced(model, "predict") or is_replaced(model.policy, "predict", "obs_to_tensor"):
        raise ValueError(
            "The graph cannot hold your predict or obs_to_tensor, so it would act without them. Move that code into the "
            "policy's _predict, which is exported, or load the model with the package's own class to export without it."
        )
    moments = observation_moments(model._active_normalizer)
    env_spaces = without_keys(model.observation_space, model.policy.critic_only_keys), model.action_space
    deployed = DeployedPolicy(model._greedy_network(), *env_spaces, moments, model._channels_last, model.policy)
    return write_onnx(deployed, model.device, path)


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
    function: Callable[[PyTorchObs], np.ndarray],
    model: MaxEntAlgorithm,
    obs: Observation,
    n_actions: int,
    state: Any,
    masks: Any,
) -> np.ndarray:
    """Apply a function to raw observations, as normalized batches that are small enough to have this many actions a row."""
    # However few actions are asked for, a resampled policy weighs a whole pool.
    chunks = split_batch(obs, model.observation_space, rows_at_once(model.policy, max(n_actions, ACTIONS_PER_PREDICTION)))
    batch_shape = _batch_shape(model, obs)
    # Without the entries that only the critics see, the actor can still be asked.
    with_critic = all(key in obs for key in model.policy.critic_only_keys)
    context = make_context(model.policy, obs, math.prod(batch_shape), state, None, masks, with_critic)

    def results() -> Iterator[np.ndarray]:
        stop = 0
        for chunk in chunks:
            inputs = model._policy_input(model._normalized(chunk))
            start, stop = stop, stop + n_rows(inputs)
            yield function(context.rows(slice(start, stop)).perceive(model.policy, inputs)[0])

    model.policy.set_training_mode(False)
    with th.no_grad(), separate_randomness(model):
        joined = join_results(results(), math.prod(batch_shape))
    return joined.reshape(batch_shape + joined.shape[1:])


def _batch_shape(model: MaxEntAlgorithm, obs: Observation) -> tuple[int, ...]:
    """(B,), or () for a single observation."""
    size = batch_size(obs, model.observation_space)
    return () if size is None else (size,)


def _for_each_action(
    function: Callable[[PyTorchObs, th.Tensor], th.Tensor],
    model: MaxEntAlgorithm,
    obs: Observation,
    actions: Any,
    state: Any,
    masks: Any,
) -> np.ndarray:
    """Apply a function, from observations and coded actions (B, N, A) to (B, N), to raw ones and the env's actions."""
    codec, batch_shape = make_codec(model.action_space), _batch_shape(model, obs)
    actions = codec.as_array(actions)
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

    return _in_chunks(apply, model, obs, stored.shape[1], state, masks).reshape(shape)
