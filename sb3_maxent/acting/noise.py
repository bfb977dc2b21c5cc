"""The noise with which an actor explores. Actions here are in their stored form, with one row for each env."""

import math

import numpy as np
from stable_baselines3.common.noise import ActionNoise

from sb3_maxent.networks.actors import Actor
from sb3_maxent.policies import MaxEntPolicy


def smoothed_noise(policy: MaxEntPolicy, previous: np.ndarray | None, n_envs: int, smoothing: float) -> np.ndarray:
    """The policy's noise for this step, (n_envs, *noise_shape), which has the correlation ``smoothing`` with the last."""
    advance = held_noise if policy.is_resampled else next_noise
    return advance(previous, (n_envs, *policy.noise_shape), smoothing)


def next_noise(previous: np.ndarray | None, shape: tuple[int, ...], smoothing: float) -> np.ndarray:
    """z ← ρ z + √(1 - ρ²) ε, which stays standard normal and has correlation ρ^k at lag k."""
    noise = np.random.standard_normal(shape).astype(np.float32)
    if previous is None or previous.shape != shape:
        return noise
    return smoothing * previous + math.sqrt(1 - smoothing**2) * noise


def held_noise(previous: np.ndarray | None, shape: tuple[int, ...], smoothing: float) -> np.ndarray:
    """
    Each env keeps its noise with probability ρ, which gives the same correlation ρ^k.

    A resampled policy needs this form: under noise that drifts, its choice within the pool would jump every few steps.
    """
    noise = np.random.standard_normal(shape).astype(np.float32)
    if previous is not None and previous.shape == shape:
        is_kept = np.random.random(len(noise)) < smoothing
        noise[is_kept] = previous[is_kept]
    return noise


def restart_noise(noise: np.ndarray | None, dones: np.ndarray) -> None:
    """Draw fresh smoothed noise for each env whose episode has ended."""
    if noise is not None and len(noise) == len(dones):
        for index in dones.nonzero()[0]:
            noise[index] = np.random.standard_normal(noise.shape[1:])


def add_action_noise(actions: np.ndarray, action_noise: ActionNoise) -> np.ndarray:
    """Add SB3's noise, which for matrix-shaped actions may be given flat."""
    noise = action_noise()
    return np.clip(actions + (noise.reshape(actions.shape) if noise.size == actions.size else noise), -1, 1)


def check_exploration(actor: Actor, action_noise: ActionNoise | None, smoothing: float, use_sde: bool) -> None:
    """Refuse ways to explore that do not fit the actions, or each other."""
    if actor.codec.continuous is None and (action_noise is not None or smoothing > 0):
        raise ValueError("action_noise and action_smoothing need continuous actions. Raise the temperature to explore more.")
    if actor.codec.discrete is not None and action_noise is not None:
        raise ValueError("action_noise would change the discrete part of a hybrid action. Use action_smoothing instead.")
    # SB3's noises keep their mean in this attribute.
    n_entries, action_size = np.size(getattr(action_noise, "_mu", 0)), math.prod(actor.codec.shape)
    if n_entries not in (1, action_size):
        raise ValueError(f"action_noise has {n_entries} entries, but an action has {action_size}. Give it that many.")
    if use_sde and smoothing > 0:
        raise ValueError("use_sde and action_smoothing both replace the actor's noise. Choose one.")
