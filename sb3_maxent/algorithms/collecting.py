"""What a model does at each step of the envs: choose their actions, and store what came of them."""

from __future__ import annotations

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_maxent.acting import explorer
from sb3_maxent.acting.normalization import raw_observations, with_raw_final_observation
from sb3_maxent.acting.state_sample import offer_state
from sb3_maxent.algorithms import arguments, drop_in, masking, watching
from sb3_maxent.buffers.chained import AFTER_RESET
from sb3_maxent.buffers.checkpointing import end_episodes
from sb3_maxent.envs.vec_envs import Trace
from sb3_maxent.errors import DIVERGENCE_ADVICE, NonFiniteError
from sb3_maxent.masks import masks_from
from sb3_maxent.networks.actors.base import using_noise
from sb3_maxent.networks.base_model import is_replaced
from sb3_maxent.networks.context import Context, as_arrays, initial_state, restarted
from sb3_maxent.observations import check_from_env, is_finite, map_parts
from sb3_maxent.saving.run import LearnCall

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm

# From this many envs on, one update per step is so few that it is likely an oversight.
MANY_ENVS = 16


def sample_action(
    model: MaxEntAlgorithm, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Each env's action, and the form of it that replay stores."""
    watching.drop_stale_observation(model)
    if model._last_obs is None:
        _restart(model)
    model._env_trace = None
    policy = model.policy
    is_early = model.num_timesteps < learning_starts and not (model.use_sde and model.use_sde_at_warmup)
    if is_early and not _is_trained(model):
        stored = _uniform(model, n_envs)
        if _has_context(model):
            _perceive(model)  # A recurrent policy follows the episode during the warm-up too.
    else:
        inputs, noise = _perceive(model), _smoothed_noise(model, n_envs)
        stored = _predicted(model, noise) if drop_in.has_custom_prediction(model) else _explored(model, inputs, noise)
        if not is_finite(stored):
            check_from_env("observation", model._last_obs, model.num_timesteps)
            raise NonFiniteError("action", model.num_timesteps, DIVERGENCE_ADVICE)
    if action_noise is not None:
        stored = explorer.add_action_noise(stored, action_noise)
    return policy.unscale_action(stored), stored


def _has_context(model: MaxEntAlgorithm) -> bool:
    return model._last_masks is not None or model._memory is not None


def _perceive(model: MaxEntAlgorithm) -> PyTorchObs:
    """What the networks read of the envs now, with their masks and the memory of their episodes."""
    obs, to_tensor = model._acting_observations(), partial(th.as_tensor, device=model.device)
    if _has_context(model):
        masks = None if model._last_masks is None else to_tensor(model._last_masks)
        with th.no_grad():
            obs, model._context = Context(masks, tuple(map(to_tensor, model._memory or ()))).perceive(model.policy, obs)
    return obs


def _remember(model: MaxEntAlgorithm, actions: np.ndarray, dones: np.ndarray) -> None:
    """Move the memory on by this step, with the stored actions that were really taken."""
    context, model._context = model._context, None
    if context is None:
        raise ValueError("With a recurrent policy or action masks, an overridden _sample_action must call the inherited one.")
    if context.state:
        taken = th.as_tensor(np.reshape(actions, (len(dones), -1)).astype(np.float32), device=model.device)
        model._memory = restarted(as_arrays(context.state_after(model.policy.codec.encode(taken))), dones)


def _uniform(model: MaxEntAlgorithm, n_envs: int) -> np.ndarray:
    """The warm-up's actions. As in SB3 they come from the space, unless that has masks, or generators for its parts."""
    if model.action_masking or model.policy.codec.layout is not None:
        return model.policy.codec.random(n_envs, model._last_masks)  # type: ignore[arg-type]
    return model.policy.scale_action(np.array([model.action_space.sample() for _ in range(n_envs)]))


def _is_trained(model: MaxEntAlgorithm) -> bool:
    """A policy that has learned, also in another model, acts from the first step. Random actions can damage a robot."""
    return model._n_updates > 0 or model.policy.starts_trained or model._has_borrowed_weights


def _smoothed_noise(model: MaxEntAlgorithm, n_envs: int) -> th.Tensor | None:
    if model.action_smoothing == 0:
        return None
    model._smoothed_noise = explorer.smoothed_noise(model.policy, model._smoothed_noise, n_envs, model.action_smoothing)
    return th.as_tensor(model._smoothed_noise, device=model.device)


def _explored(model: MaxEntAlgorithm, inputs: PyTorchObs, noise: th.Tensor | None) -> np.ndarray:
    """The short way, straight to the networks. gSDE's noise function changes too often to be part of a graph."""
    mode = False if model.use_sde else arguments.checked_compile(model.compile)
    act = explorer.Explorer(model.policy)
    actions = model._acting_switch.run(act, (inputs, noise), mode, model._n_updates, model._is_verbose)
    return actions.cpu().numpy().reshape(-1, *model.policy.codec.shape)


def _predicted(model: MaxEntAlgorithm, noise: th.Tensor | None) -> np.ndarray:
    """SB3's way, through ``predict`` and all that it calls."""
    if noise is not None and drop_in.has_custom_distribution(model.actor):
        raise ValueError("Your action_dist and action_smoothing both replace the actor's noise. Choose one.")
    owner: Any = model if model._collects_with_predict else model.policy
    obs = model._last_obs if owner is model else map_parts(lambda part: part.cpu().numpy(), model._acting_observations())
    call = model._run.call or LearnCall()
    call.is_acting = True
    try:
        with using_noise(noise), masks_from(model.env):  # type: ignore[arg-type]
            state = {} if model._memory is None else {"state": model._memory}
            return model.policy.scale_action(owner.predict(obs, deterministic=False, **state)[0])
    finally:
        call.is_acting = False


def store_transition(
    model: MaxEntAlgorithm,
    replay_buffer: ReplayBuffer,
    buffer_action: np.ndarray,
    new_obs: Any,
    reward: np.ndarray,
    dones: np.ndarray,
    infos: list[dict[str, Any]],
) -> None:
    """Check the step, and add it to replay in the env's own units."""
    normalizer, raw_obs, raw_reward = model._env_normalizer, new_obs, reward
    explorer.check_step(new_obs, reward if normalizer is None else normalizer.old_reward, dones, infos, model.num_timesteps)
    explorer.restart_noise(model._smoothed_noise, dones)
    if _has_context(model):
        _remember(model, buffer_action, dones)
    if model._memory is not None:
        infos, model._was_reset = [infos[0] | {AFTER_RESET: model._was_reset}, *infos[1:]], False
    replay_buffer = masking.advance(model, replay_buffer, new_obs, dones, infos)
    if model._has_auto_scale:
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos])
        model._return_scale.update(reward, dones, truncated, model._step_discount())
    if normalizer is not None:
        model._last_obs = previous = model._last_original_obs
        raw_obs, raw_reward = raw_observations(normalizer, new_obs, previous, dones), normalizer.get_original_reward()
        infos = [with_raw_final_observation(normalizer, info, previous, index) for index, info in enumerate(infos)]
    model._n_states_offered += 1
    model._state_sample = offer_state(model._state_sample, model._last_obs, model._n_states_offered)

    # All is raw by now, so SB3 must not see the normalizer.
    wrapper, model._vec_normalize_env = model._vec_normalize_env, None
    try:
        OffPolicyAlgorithm._store_transition(model, replay_buffer, buffer_action, raw_obs, raw_reward, dones, infos)
    finally:
        model._vec_normalize_env = wrapper
    if normalizer is not None:
        model._last_obs, model._last_original_obs = new_obs, raw_obs


def start(model: MaxEntAlgorithm, starts_new_episodes: bool) -> None:
    """After ``learn`` has reset the envs, or found them in the middle of their episodes."""
    check_from_env("observation", model._last_obs, model.num_timesteps)
    model._env_trace = Trace(model.env, is_quick=True)  # type: ignore[arg-type]
    masking.start(model, starts_new_episodes)
    if starts_new_episodes and model.policy.is_recurrent:
        model._memory = initial_state(model.policy, model.n_envs, with_critic=model.policy.asks_critic)
        model._was_reset = True
    if starts_new_episodes and (normalizer := model._env_normalizer) is not None:
        model._last_original_obs = raw_observations(normalizer, model._last_obs)


def _restart(model: MaxEntAlgorithm) -> None:
    """Begin new episodes in the middle of ``learn``."""
    assert model.env is not None and model.replay_buffer is not None
    if model.replay_buffer.size() > 0:
        end_episodes(model.replay_buffer)
    model._on_new_episodes()
    model._last_obs = model.env.reset()  # type: ignore[assignment]
    start(model, starts_new_episodes=True)


def prepare(model: MaxEntAlgorithm) -> None:
    """Before ``learn`` collects: fit the action noise to the envs, and say what the settings may not be meant to do."""
    if isinstance(model.action_noise, VectorizedActionNoise) and model.action_noise.n_envs != model.n_envs:
        base_noise = model.action_noise.base_noise
        model.action_noise = VectorizedActionNoise(base_noise, model.n_envs) if model.n_envs > 1 else base_noise
    masking.check_may_ignore(model, model.env)
    drop_in.needs_sb3s_update(model)  # It refuses now, and not after the warm-up.
    if problem := arguments.unused_settings(model):
        warnings.warn(problem, stacklevel=4)
    if model.n_envs >= MANY_ENVS and model.gradient_steps == 1:
        warnings.warn(
            f"With {model.n_envs} envs, gradient_steps=1 makes at most one update for every {model.n_envs} transitions, which "
            "learns slowly. Raise it, or pass gradient_steps=-1 for one update per transition.",
            stacklevel=4,
        )
    if is_replaced(model, "predict") and not model._collects_with_predict:
        raise ValueError(
            f"{type(model).__name__} does not collect with its own predict, since training chooses the skills or latents. To "
            "limit the actions, put a gymnasium.ActionWrapper around the env, and leave predict as it is."
        )
    if model.policy.is_resampled and drop_in.has_custom_call(model.actor):
        raise ValueError(
            "Your forward or hook on the actor would have no effect, since the critic takes part in choosing this policy's "
            "actions. Put it on model.policy instead."
        )
