"""Build the model of a Zoo entry from Python, with its envs, wrappers and normalization, and without a run's folder."""

import argparse
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from fractions import Fraction
from typing import Any

import gymnasium as gym
import torch as th
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, is_vecenv_wrapped

from sb3_maxent.checks import check_choice
from sb3_maxent.zoo.algos import ZOO_ALGOS
from sb3_maxent.zoo.config_files import read_entry
from sb3_maxent.zoo.defaults import entry_names
from sb3_maxent.zoo.overrides import fill_groups

EnvSource = str | gym.Env | VecEnv | Callable[..., gym.Env]

# The Zoo knows envs only by their ids. One without is registered under this, for as long as its model is being built.
UNLISTED = "MaxEnt/Unlisted-v0"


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
    with _env_id(env) as env_id, nullcontext() if verbose else redirect_stdout(io.StringIO()):
        manager = _Builder(argparse.Namespace(), name, env_id, "", verbose=verbose, device=device)
        manager.seed, manager.tensorboard_log, manager.given = seed, tensorboard_log, env  # type: ignore[assignment]
        _, entry = read_entry(manager.config, entry_names(manager))
        changes = _wrapped_already(env) | fill_groups(overrides, entry)
        manager.custom_hyperparams = changes | _for_built_envs(env, entry, overrides)
        return manager.setup_experiment()[0]  # type: ignore[index]


@contextmanager
def _env_id(env: EnvSource) -> Iterator[str]:
    if isinstance(env, str):
        yield gym.spec(env).id
    elif not (isinstance(env, gym.Env | VecEnv) or callable(env)):
        raise ValueError(f"env must be a Gymnasium id, an env, an SB3 VecEnv or a function that makes an env, not {env!r}.")
    elif (spec := _spec_of(env)) is not None and spec.id in gym.registry:
        yield spec.id
    else:
        gym.register(UNLISTED, entry_point="gymnasium:Env")
        try:
            yield UNLISTED
        finally:
            del gym.registry[UNLISTED]


def _spec_of(env: Any) -> Any:
    if isinstance(env, VecEnv):
        return env.get_attr("spec", 0)[0] if env.has_attr("spec") else None
    return env.spec if isinstance(env, gym.Env) else None


def _wrapped_already(env: EnvSource) -> dict[str, None]:
    """Turn off those of the entry's wrappers that the env has."""
    wrappers = {"normalize": VecNormalize, "frame_stack": VecFrameStack} if isinstance(env, VecEnv) else {}
    return {key: None for key, wrapper in wrappers.items() if is_vecenv_wrapped(env, wrapper)}  # type: ignore[arg-type]


def _for_built_envs(env: EnvSource, entry: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """The changes that envs need which exist already, and so cannot be multiplied."""
    if not isinstance(env, gym.Env | VecEnv):
        return {}
    n_envs, settings = env.num_envs if isinstance(env, VecEnv) else 1, entry | overrides
    needs_making = {"n_envs": overrides.get("n_envs", n_envs) != n_envs, "env_kwargs": settings.get("env_kwargs")}
    needs_making["env_wrapper"] = isinstance(env, VecEnv) and settings.get("env_wrapper")
    needs_making["monitor_kwargs"] = isinstance(env, VecEnv) and overrides.get("monitor_kwargs")
    if key := next(filter(needs_making.get, needs_making), None):
        raise ValueError(f"{key} cannot apply to this env, which exists already. Pass its id or a function, or {key}=None.")
    steps, updates = settings.get("train_freq", 1), settings.get("gradient_steps", 1)
    is_open = not overrides.keys() & {"train_freq", "gradient_steps"} and isinstance(steps, int) and updates > 0
    if n_envs == entry.get("n_envs", 1) or not is_open:
        return {"n_envs": n_envs}
    ratio = Fraction(updates * n_envs, steps * entry.get("n_envs", 1))
    return {"n_envs": n_envs, "train_freq": ratio.denominator, "gradient_steps": ratio.numerator}


class _Builder(ExperimentManager):
    """The Zoo's set-up, without its files and callbacks, and on any env."""

    given: Any

    def create_log_folder(self) -> None:
        pass

    def create_callbacks(self) -> None:
        pass

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        pass

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        if not isinstance(self.given, str):
            # The Zoo passes this its own functions that would make envs, and wraps what it returns.
            self.vec_env_class = lambda _functions, **_kwargs: self._given_envs(n_envs)  # type: ignore[assignment]
        return super().create_envs(n_envs, eval_env, no_log=True)

    def _given_envs(self, n_envs: int) -> VecEnv:
        if isinstance(self.given, VecEnv):
            return self.given
        make = (lambda: self.given) if isinstance(self.given, gym.Env) else self.given
        options = dict(env_kwargs=self.env_kwargs, wrapper_class=self.env_wrapper, monitor_kwargs=self.monitor_kwargs)
        return make_vec_env(make, n_envs, self.seed, **options)  # type: ignore[arg-type]
