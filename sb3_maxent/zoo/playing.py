"""Play the model of a Zoo run of any algorithm, SB3's own included, in the run's environment."""

import pickle
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from typing import Any

from rl_zoo3.utils import ALGOS, create_test_env
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.masks import masked_env, offers_masks
from sb3_maxent.saving.finding import open_model
from sb3_maxent.saving.run_folder import read_settings, settings_folder, where_it_started

# A model that only acts needs no replay, and hindsight replay could not be built without an env.
NO_REPLAY: dict[str, Any] = dict(buffer_size=1, replay_buffer_class=None, replay_buffer_kwargs={}, optimize_memory_usage=False)


def open_run_model(source: Path) -> BaseAlgorithm:
    """
    Load a model without an environment, and with the normalization that it was trained with.

    :param source: A zip or a folder of checkpoints. Outside a run, it must be that of a maximum-entropy model.
    """
    name = read_settings(source.parent, "args.yml").get("algo")
    if name not in ALGOS or issubclass(ALGOS[name], MaxEntAlgorithm):
        return open_model(source)
    absolute = source.resolve()
    with where_it_started(source.parent):
        model = ALGOS[name].load(absolute, device="cpu", custom_objects=NO_REPLAY)
    if read_settings(source.parent, "config.yml").get("normalize"):
        statistics = settings_folder(source.parent) / "vecnormalize.pkl"  # type: ignore[operator]
        if not statistics.is_file():
            raise ValueError(f"The model needs the statistics in {statistics}, which is missing. Let the run finish.")
        model._vec_normalize_env = pickle.loads(statistics.read_bytes())
    return model


def make_run_env(run_folder: Path, env_id: str | None, env_kwargs: dict[str, Any], gym_packages: list[str]) -> VecEnv:
    """
    Build one environment as a run did, with its arguments and wrappers, but with raw observations.

    :param run_folder: The Zoo's folder of the run. Any other folder stands for a run without settings.
    :param env_id: An environment to use in place of the run's, which does not get the run's arguments
    :param env_kwargs: Arguments of the environment, which override the run's
    :param gym_packages: Modules that register environments, besides the run's
    """
    args, hyperparams = read_settings(run_folder, "args.yml"), read_settings(run_folder, "config.yml")
    env_id = env_id or args.get("env")
    if env_id is None:
        raise ValueError("The model lies in no Zoo run, so its environment is unknown. Name it with --env.")
    saved = (args.get("env_kwargs") or hyperparams.get("env_kwargs")) if env_id == args.get("env") else None
    kwargs = {**(saved or {}), **env_kwargs}
    hyperparams["normalize"] = False
    with where_it_started(run_folder):
        for package in [*args.get("gym_packages", []), *gym_packages]:
            import_module(package)
        try:
            # The Zoo stacks frames only if it is given a folder of statistics.
            return create_test_env(env_id, stats_path="", should_render=False, hyperparams=hyperparams, env_kwargs=kwargs)
        except TypeError as error:
            raise ValueError(f"{env_id} cannot be made with {kwargs}: {error}. Check the env's arguments.") from error


def mask_test_envs() -> None:
    """
    The Zoo's ``enjoy`` and ``record_video`` pass no masks to ``predict``, so have that ask the env which they play in.

    This replaces ``create_test_env`` in each module of the Zoo that has it. Those that are imported later get it from these.
    """

    @wraps(create_test_env)
    def create_masked_env(*args: Any, **kwargs: Any) -> VecEnv:
        env = create_test_env(*args, **kwargs)
        # Only the Zoo's own commands are known to play in this env and in no other.
        if sys._getframe(1).f_globals.get("__package__") == "rl_zoo3" and offers_masks(env):
            _obey_until_closed(env)
        return env

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "rl_zoo3" and getattr(module, "create_test_env", None) is create_test_env:
            vars(module)["create_test_env"] = create_masked_env


def _obey_until_closed(env: VecEnv) -> None:
    masked_env.set(env)
    # On the innermost VecEnv, since a VecNormalize is pickled with its attributes.
    vars(env.unwrapped)["close"] = partial(_close, env, env.unwrapped.close)


def _close(env: VecEnv, close: Callable[[], None]) -> None:
    if masked_env.get() is env:
        masked_env.set(None)
    close()
