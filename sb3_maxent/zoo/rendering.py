"""A Zoo run's environment, rebuilt for recording."""

from importlib import import_module
from pathlib import Path
from typing import Any

from rl_zoo3.utils import create_test_env
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.saving.run_folder import read_settings, where_it_started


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
