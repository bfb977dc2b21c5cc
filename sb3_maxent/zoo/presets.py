"""Build the model of a Zoo entry from Python, with its envs and wrappers, and without a run's folder."""

import warnings
from collections.abc import Callable
from pprint import pprint
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, is_vecenv_wrapped

from sb3_maxent.checks import check_choice
from sb3_maxent.zoo.algos import ZOO_ALGOS, Algorithm
from sb3_maxent.zoo.cleaning import EVALUATED_KEYS, GROUPS, ZOO_KEYS, evaluate, policy_class, schedules
from sb3_maxent.zoo.entries import read_entry
from sb3_maxent.zoo.resolving import Overrides, Spaces, resolve

EnvSource = str | gym.Env | VecEnv | Callable[..., gym.Env]
WRAPPERS: dict[str, Any] = {"normalize": VecNormalize, "frame_stack": VecFrameStack}


def from_preset(
    name: str,
    env: EnvSource,
    *,
    seed: int | None = None,
    verbose: int = 0,
    device: th.device | str = "auto",
    tensorboard_log: str | None = None,
    **overrides: Any,
) -> Any:
    """
    Return the untrained model that ``--algo name`` would build for an environment. Nothing is written to disk.

    :param name: A Zoo name, such as ``"sql"`` or ``"flashsac"``
    :param env: A Gymnasium id, or a function that makes an env; both give the entry's ``n_envs``. Or an env or a ``VecEnv``,
        which keeps its number of envs and the entry's updates per transition. The id of a ``gymnasium.make`` chooses the
        entry, and any other env gets ``default``.
    :param seed: Seed of the model and the envs
    :param verbose: 0 for silence, 1 for the settings and progress
    :param device: PyTorch device
    :param tensorboard_log: Folder for TensorBoard's logs
    :param overrides: Keys of the YAML entry, such as ``gamma``, ``n_envs`` or ``normalize``. ``policy_kwargs`` and
        ``replay_buffer_kwargs`` add to the entry's.
    """
    name = check_choice("name", name, ZOO_ALGOS)
    if key := next((key for key in ("n_timesteps", "callback") if key in overrides), None):
        raise ValueError(f"{key} belongs to training, and from_preset only builds the model. Pass it to learn.")
    entry, given = read_entry(name, _env_id(env)), _as_overrides(overrides, env)
    envs = _make_envs(env, resolve(entry, given).hyperparams, overrides, seed)
    hyperparams, changes = resolve(entry, given, Spaces(envs.observation_space, envs.action_space))
    if verbose:
        print(*(f"Note: {change}" for change in changes), f"Hyperparameters from the {entry.name!r} entry:", sep="\n")
        pprint(hyperparams)
    if hyperparams.get("normalize") and not given.sets("normalize"):
        warnings.warn(
            f"This entry of {name} trains under VecNormalize, so predict needs observations that have been through "
            "model.get_vec_normalize_env().normalize_obs. Pass normalize=False to train on the env's own.",
            stacklevel=2,
        )
    arguments = _arguments(ZOO_ALGOS[name], hyperparams, envs.action_space)
    return ZOO_ALGOS[name](
        env=_wrap(envs, hyperparams), tensorboard_log=tensorboard_log, seed=seed, verbose=verbose, device=device, **arguments
    )


def _env_id(env: EnvSource) -> str | None:
    if isinstance(env, str):
        return gym.spec(env).id
    if isinstance(env, VecEnv):
        spec = env.get_attr("spec", 0)[0] if env.has_attr("spec") else None
    elif isinstance(env, gym.Env) or callable(env):
        spec = env.spec if isinstance(env, gym.Env) else None
    else:
        raise ValueError(f"env must be a Gymnasium id, an env, an SB3 VecEnv or a function that makes an env, not {env!r}.")
    return spec.id if spec is not None and spec.id in gym.registry else None


def _as_overrides(arguments: dict[str, Any], env: EnvSource) -> Overrides:
    """A group's keys are set one by one, so that they add to the entry's."""
    values = dict(arguments)
    for group in arguments.keys() & GROUPS:
        if isinstance(items := evaluate(group, arguments[group]) or {}, dict):
            del values[group]
            values |= {f"{group}.{key}": value for key, value in items.items()}
    if not isinstance(env, VecEnv):
        return Overrides(values, n_envs=1 if isinstance(env, gym.Env) else None)
    wrappers = tuple(key for key, wrapper in WRAPPERS.items() if is_vecenv_wrapped(env, wrapper))
    return Overrides(values, n_envs=env.num_envs, wrappers=wrappers)


def _make_envs(env: EnvSource, hyperparams: dict[str, Any], overrides: dict[str, Any], seed: int | None) -> VecEnv:
    """Return the envs as they are before normalization and frame stacking."""
    if isinstance(env, gym.Env | VecEnv):
        n_envs = env.num_envs if isinstance(env, VecEnv) else 1
        needs_making = {"n_envs": hyperparams.get("n_envs", 1) != n_envs, "env_kwargs": hyperparams.get("env_kwargs")}
        if isinstance(env, VecEnv):
            needs_making |= {"env_wrapper": hyperparams.get("env_wrapper"), "monitor_kwargs": overrides.get("monitor_kwargs")}
        if key := next(filter(needs_making.get, needs_making), None):
            raise ValueError(
                f"{key} cannot apply to this env, which exists already. Pass its id or a function, or {key}=None."
            )
    envs = env
    if not isinstance(envs, VecEnv):
        make: Any = gym.spec(env).make if isinstance(env, str) else (lambda: env) if isinstance(env, gym.Env) else env
        envs = make_vec_env(
            make,
            hyperparams.get("n_envs", 1),
            seed,
            wrapper_class=get_wrapper_class(hyperparams),
            env_kwargs=hyperparams.get("env_kwargs"),
            monitor_kwargs=evaluate("monitor_kwargs", hyperparams.get("monitor_kwargs")),
        )
    wrapper: Any = get_wrapper_class(hyperparams, "vec_env_wrapper")
    return envs if wrapper is None else wrapper(envs)


def _wrap(envs: VecEnv, hyperparams: dict[str, Any]) -> VecEnv:
    """As in the Zoo, rewards are normalized with the model's discount."""
    if normalize := hyperparams.get("normalize"):
        kwargs = {} if normalize is True else evaluate("normalize", normalize)
        envs = VecNormalize(envs, **kwargs | {key: hyperparams[key] for key in hyperparams.keys() & {"gamma"}})
    return VecFrameStack(envs, hyperparams["frame_stack"]) if "frame_stack" in hyperparams else envs


def _arguments(algorithm: Algorithm, hyperparams: dict[str, Any], action_space: gym.Space) -> dict[str, Any]:
    """Turn the Zoo's texts and lists into what the constructor takes."""
    arguments = {key: value for key, value in hyperparams.items() if key not in ZOO_KEYS} | schedules(hyperparams)
    arguments |= {key: evaluate(key, arguments[key]) for key in arguments.keys() & EVALUATED_KEYS}
    if "." in str(arguments["policy"]):
        arguments["policy"] = policy_class(arguments["policy"], algorithm)
    if isinstance(arguments.get("train_freq"), list):
        arguments["train_freq"] = tuple(arguments["train_freq"])
    if "noise_type" in arguments:
        if not isinstance(action_space, gym.spaces.Box):
            raise ValueError(f"noise_type needs a Box of actions, not {action_space}. Leave it and noise_std out.")
        noise = NormalActionNoise if "normal" in arguments.pop("noise_type") else OrnsteinUhlenbeckActionNoise
        arguments["action_noise"] = noise(
            np.zeros(action_space.shape), np.full(action_space.shape, arguments.pop("noise_std"))
        )
    return arguments
