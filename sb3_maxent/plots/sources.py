"""Find the model that ``sb3-maxent plot`` draws, and tell which picture suits it."""

from contextlib import suppress
from pathlib import Path

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.envs.multigoal import MultiGoalEnv
from sb3_maxent.plots.multigoal import ENV_ID, has_multigoal_spaces
from sb3_maxent.saving.finding import open_model
from sb3_maxent.saving.run_folder import find_model, locate_model, read_settings, settings_folder

WITHOUT_Q = ("cem", "ppo_kl", "a2c", "ars", "ppo", "ppo_lstm", "trpo")


def find_source(path: Path, env_id: str | None) -> Path:
    """
    Return the zip or the folder of checkpoints that a path stands for.

    :param path: One of those, a run folder, or a log folder
    :param env_id: Of a log folder, the newest run on this environment is taken. Without one, a run on MultiGoal goes first.
    """
    if not path.is_dir() or settings_folder(path):
        return locate_model(path)
    if env_id:
        return find_model(path, env_id)
    with suppress(ValueError):
        return find_model(path, ENV_ID)
    models = []
    for arguments in path.rglob("*/args.yml"):
        with suppress(ValueError):  # a run that has no model yet
            models.append(locate_model(arguments.parents[1]))
    return max(models, key=lambda model: model.stat().st_mtime) if models else locate_model(path)


def open_drawable(source: Path) -> MaxEntAlgorithm:
    """Load a model, or say why it has no Q-function to draw."""
    if (algo := read_settings(source.parent, "args.yml").get("algo")) in WITHOUT_Q:
        raise ValueError(f"{source} is a model of {algo}, which learns no Q-function, so there is none to draw.")
    return open_model(source)


def is_multigoal_model(model: MaxEntAlgorithm, source: Path, env_id: str | None) -> bool:
    """Whether MultiGoal's picture suits the model. Outside a run, only its spaces tell what it was trained on."""
    env_id = env_id or read_settings(source.parent, "args.yml").get("env")
    is_its_task = env_id == ENV_ID if env_id else model.observation_space == MultiGoalEnv().observation_space
    return is_its_task and has_multigoal_spaces(model) and not model.policy.is_recurrent
