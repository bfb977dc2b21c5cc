"""The state of a ``VecEnv`` in the middle of its episodes, through all its wrappers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import Space
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, PassiveEnvChecker
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecNormalize,
    unwrap_vec_normalize,
)

from sb3_maxent.envs.vec_envs import call_on_env
from sb3_maxent.saving.env_settings import note_training
from sb3_maxent.saving.layers import (
    NOT_STATE,
    EnvStateError,
    aliases,
    capture_layer,
    check_settings,
    check_simulated,
    has_own_state_methods,
    restore_layer,
)
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.saving.plain_data import capture_random_state, fingerprint, is_plain, restore_random_state


def capture_env(venv: VecEnv, has_failed: bool = False) -> dict[str, Any]:
    """
    Return the normalization statistics, and either the state of the episodes or the reason why there is none.

    :param has_failed: Whether an error has ended training. The env may be broken then, and is asked nothing.
    """
    normalizer = unwrap_vec_normalize(venv)
    state: dict[str, Any] = {"normalization": None if normalizer is None else _statistics_and_settings(normalizer)}
    # A worker may be dead after an error. Wrappers in this process can be read without a word to the env.
    if isinstance(venv.unwrapped, DummyVecEnv if has_failed else DummyVecEnv | SubprocVecEnv):
        state["wrapper_statistics"] = [call_on_env(venv.unwrapped, index, _statistics) for index in range(venv.num_envs)]
    if has_failed:
        return state | {"obstacle": "an error had ended training"}
    try:
        state["episodes"] = _capture_episodes(venv)
    except EnvStateError as error:
        state["obstacle"] = str(error)
    return state


@contextmanager
def training_on(venv: VecEnv | None) -> Iterator[bool]:
    """Count what changes in the env meanwhile as its state, and not as settings. Gives False if it may drive hardware."""
    is_simulated = venv is None or _note_training(venv, True)
    yield is_simulated
    # Not after an error, when the env may be broken.
    if venv is not None and is_simulated:
        _note_training(venv, False)


def _note_training(venv: VecEnv, is_training: bool) -> bool:
    # A dead worker is for the next step to report.
    with suppress(EnvStateError, EOFError, OSError):
        layers, indices = _simulated_parts(venv)
        _note_layers(layers, is_training)
        for index in indices:
            call_on_env(venv.unwrapped, index, _note_one, is_training)
        return True
    return False


def _note_one(env: gym.Env, is_training: bool) -> None:
    _note_layers(env_layers(env), is_training)


def _note_layers(layers: list[Any], is_training: bool) -> None:
    for layer in layers:
        if not has_own_state_methods(layer):
            note_training(layer, is_training)


def restore_env(venv: VecEnv, state: dict[str, Any]) -> str | None:
    """
    Undo ``capture_env``.

    :return: ``None`` if the episodes can go on. Otherwise the reason why not, and ``venv`` must be reset.
    """
    normalizer = unwrap_vec_normalize(venv)
    if normalizer is not None and state["normalization"] is None:
        raise ValueError("The checkpoint was trained without VecNormalize. Pass the env without it.")
    if normalizer is not None:
        # A wrapper that the caller has frozen, to evaluate, stays frozen.
        training = normalizer.training and state["normalization"]["training"]
        vars(normalizer).update(state["normalization"], training=training)
    obstacle = state.get("obstacle")
    try:
        if obstacle is None:
            _restore_episodes(venv, state["episodes"])
    except EnvStateError as error:
        obstacle = str(error)
    if obstacle is not None and isinstance(venv.unwrapped, DummyVecEnv | SubprocVecEnv):
        for index, saved in enumerate(state.get("wrapper_statistics", ())):
            call_on_env(venv.unwrapped, index, _restore_statistics, saved)
    return obstacle


def _statistics(env: gym.Env) -> list[dict[str, Any]]:
    """Those of Gymnasium's normalizing wrappers. The weights rest on them, so they outlast an episode that cannot go on."""
    wrappers = [layer for layer in env_layers(env) if isinstance(layer, NormalizeObservation | NormalizeReward)]
    return [vars(layer.obs_rms if isinstance(layer, NormalizeObservation) else layer.return_rms) for layer in wrappers]


def _restore_statistics(env: gym.Env, saved: list[dict[str, Any]]) -> None:
    for ours, theirs in zip(_statistics(env), saved, strict=False):
        if np.shape(ours["mean"]) == np.shape(theirs["mean"]) and np.isfinite(theirs["var"]).all():
            ours.update(theirs)


def detached_normalizer(saved: dict[str, Any] | None, observation_space: Space, action_space: Space) -> VecNormalize | None:
    """Return the ``VecNormalize`` with these statistics and settings, without an environment, as unpickling gives it."""
    if saved is None:
        return None
    normalizer = VecNormalize.__new__(VecNormalize)
    normalizer.__setstate__(dict(saved, observation_space=observation_space, action_space=action_space, class_attributes={}))
    return normalizer


def env_layers(env: gym.Env) -> list[gym.Env]:
    """Return the wrappers and then the task, without Gymnasium's checker, which has no effect on an episode."""
    inner = env_layers(env.env) if isinstance(env, gym.Wrapper) else []
    return inner if isinstance(env, PassiveEnvChecker) else [env, *inner]


def _statistics_and_settings(normalizer: VecNormalize) -> dict[str, Any]:
    return {name: value for name, value in vars(normalizer).items() if name not in NOT_STATE and is_plain(value)}


def _vec_layers(venv: VecEnv) -> list[VecEnv]:
    """Return the wrappers but ``VecNormalize``, which is stored apart, and a base that manages its own state."""
    check_simulated(venv)
    if isinstance(venv, VecEnvWrapper):
        return ([] if isinstance(venv, VecNormalize) else [venv]) + _vec_layers(venv.venv)
    if has_own_state_methods(venv):
        return [venv]
    if isinstance(venv, DummyVecEnv | SubprocVecEnv):
        return []
    raise EnvStateError(f"{type(venv).__name__} lacks `get_checkpoint_state()` and `set_checkpoint_state(state)`")


def _simulated_parts(venv: VecEnv) -> tuple[list[VecEnv], range]:
    """Return the vectorized layers and the indices of the envs below them, unless any layer may drive hardware."""
    layers, base = _vec_layers(venv), venv.unwrapped
    indices = range(0 if base in layers else base.num_envs)
    for index in indices:
        call_on_env(base, index, _check_simulated)
    return layers, indices


def _check_simulated(env: gym.Env) -> None:
    for layer in reversed(env_layers(env)):
        check_simulated(layer)


def _capture_episodes(venv: VecEnv) -> dict[str, Any]:
    (layers, indices), base = _simulated_parts(venv), venv.unwrapped
    return {
        "vec_layers": [(type(layer).__name__, capture_layer(layer)) for layer in layers],
        "envs": [call_on_env(base, index, _capture_one, isinstance(base, SubprocVecEnv)) for index in indices],
        # What the next reset will be given: the seeds wait here until the first one.
        "next_reset": (base._seeds, base._options),
    }


def _restore_episodes(venv: VecEnv, state: dict[str, Any]) -> None:
    (layers, _), base = _simulated_parts(venv), venv.unwrapped
    _check_same([name for name, _ in state["vec_layers"]], [type(layer).__name__ for layer in layers])
    layer_states = list(zip(layers, (migrate("layer", saved) for _, saved in state["vec_layers"]), strict=True))
    env_states = [migrate("env", saved) for saved in state["envs"]]
    for layer, saved in layer_states:
        check_settings(layer, saved)
    for index, saved in enumerate(env_states):
        call_on_env(base, index, _check_one, saved)

    options = base._options
    with training_on(venv):
        # Much of an environment exists only after its first reset.
        base.reset()
        base._options = options if any(options) else state["next_reset"][1]
        for index, saved in enumerate(env_states):
            call_on_env(base, index, _restore_one, saved, isinstance(base, SubprocVecEnv))
        for layer, saved in layer_states:
            restore_layer(layer, saved)
    base._seeds = state["next_reset"][0]


def _check_one(env: gym.Env, state: dict[str, Any]) -> None:
    _check_same(state["description"], _describe(env))
    for layer, layer_state in zip(env_layers(env), state["layers"], strict=True):
        check_settings(layer, layer_state)


def _check_same(saved: list[str], given: list[str]) -> None:
    if saved != given:
        raise EnvStateError(f"the env is [{', '.join(given)}] and the saved one was [{', '.join(saved)}]")


def _describe(env: gym.Env) -> list[str]:
    """Say how ``env`` was made. An episode does not go on under other arguments, even if no attribute shows them."""
    # Importing the Zoo swaps Gymnasium's TimeLimit for a subclass with the same state.
    description = [type(layer).__name__.replace("PatchedTimeLimit", "TimeLimit") for layer in env_layers(env)]
    if spec := env.unwrapped.spec:
        settings = sorted((name, value) for name, value in spec.kwargs.items() if name != "render_mode" and is_plain(value))
        time_limits = [vars(layer).get("_max_episode_steps") for layer in env_layers(env)]
        description.append(f"settings {fingerprint([settings, time_limits])[:8]}")
    return description


def _capture_one(env: gym.Env, is_in_worker: bool) -> dict[str, Any]:
    states = [capture_layer(layer) for layer in env_layers(env)]
    values = {(depth, name): value for depth, state in enumerate(states) for name, value in state.get("values", {}).items()}
    return {
        "description": _describe(env),
        "layers": states,
        # A wrapper may hold the very array, dictionary or generator that the task uses.
        "shared": aliases(dict(reversed(values.items()))),
        # A worker has global generators of its own, and many wrappers draw from ``np.random``.
        "random": capture_random_state(env.action_space, th.device("cpu")) if is_in_worker else None,
    }


def _restore_one(env: gym.Env, state: dict[str, Any], is_in_worker: bool) -> None:
    layers = env_layers(env)
    # The task comes first. A wrapper's views of its simulation are then right already, and stay views.
    for layer, layer_state in reversed(list(zip(layers, state["layers"], strict=True))):
        restore_layer(layer, layer_state)
    for (depth, name), (first_depth, first_name) in state["shared"].items():
        vars(layers[depth])[name] = vars(layers[first_depth])[first_name]
    if is_in_worker and state["random"]:
        restore_random_state(state["random"], env.action_space, th.device("cpu"))
