"""The model that the Zoo's ``-i`` continues: what its files say about it, and what a new run cannot change."""

from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_maxent.acting.statistics import forget
from sb3_maxent.algorithms.arguments import check_data_settings
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.recipe import policy_part
from sb3_maxent.saving.run_folder import read_attributes, read_settings, read_unshared
from sb3_maxent.zoo.cleaning import policy_class
from sb3_maxent.zoo.resolving import DATASET_ADVICE, Overrides, TrainedModel

# The arguments of VecNormalize that a zip lists as plain data beside its pickle.
NORMALIZER_SETTINGS = ("norm_obs", "norm_reward", "norm_obs_keys", "clip_obs", "clip_reward", "epsilon")


def read_trained_model(path: str) -> TrainedModel:
    """Read what ``resolve`` needs to know about a zip, without unpickling it."""
    try:
        attributes = read_attributes(path)
    except ValueError:
        return TrainedModel({})  # `load` says what is wrong with the file
    dataset = (attributes | read_unshared(path)).get("_dataset_location") if attributes.get("_dataset_id") else None
    return TrainedModel(attributes, _normalization(Path(path), attributes), dataset)


def _normalization(path: Path, attributes: dict[str, Any]) -> Any:
    """The zip tells whether it was trained under ``VecNormalize``. Those of the baselines leave that to their run."""
    config = read_settings(path.parent, "config.yml")
    statistics = next(path.parent.glob("*/vecnormalize.pkl"), None) if config else None
    if "_normalizer" not in attributes:
        return (config.get("normalize") or statistics is not None) if config else None
    if (normalizer := attributes["_normalizer"]) is not None:
        return config.get("normalize") or {key: normalizer[key] for key in NORMALIZER_SETTINGS if key in normalizer}
    if statistics is not None:
        raise ValueError(f"{path} was trained without VecNormalize, but the Zoo would apply {statistics}. Move the zip away.")
    return False


def prefer_own_statistics(path: str, env: VecEnv) -> None:
    """Let the zip's statistics replace the run's. Those are from its end, and its best model has never seen them."""
    if isinstance(env, VecNormalize) and read_trained_model(path).attributes.get("_normalizer") is not None:
        forget(env)


def check_policy(model: Any, path: str, wanted: dict[str, Any], overrides: Overrides) -> list[str]:
    """
    The Zoo drops ``policy`` and ``policy_kwargs``, as the weights fit only the model's own. Return a note if that matters.

    :param model: The loaded model
    :param path: Its zip
    :param wanted: The run's ``policy``, and the items of its ``policy_kwargs``
    :param overrides: The user's own choices, which are refused if they would be dropped
    """
    wanted = wanted | {"policy": policy_class(wanted["policy"], type(model))}
    kept = {"policy": model.policy_class, "net_arch": getattr(model.policy, "net_arch", None)}
    kept |= policy_part(getattr(model, "chosen", {})) | model.policy_kwargs
    names = [key if key == "policy" else f"policy_kwargs.{key}" for key in wanted if wanted[key] != kept.get(key)]
    if chosen := list(filter(overrides.sets, names)):
        raise ValueError(f"{path} has another {chosen[0]}, which -i cannot change. Leave it out.")
    return [f"The model keeps its own {', '.join(names)}, in place of the entry's."] if names else []


def reopen_dataset(model: Any, path: str) -> None:
    """Read the dataset that the model was saved with now, while a refused run still leaves no folder."""
    if not isinstance(model, MaxEntAlgorithm):
        return
    if model.owners.replay.has_dataset:
        model.owners.replay.dataset_location = model.owners.replay.dataset_location or read_unshared(path).get(
            "_dataset_location"
        )
        try:
            model.owners.replay.reopen()
        except ValueError as error:
            where = model.owners.replay.dataset_location or "its zip does not tell where"
            raise ValueError(
                f"The dataset that {path} learned from ({where}) is missing or has changed. {DATASET_ADVICE} "
                "To go on without one, pass dataset:None."
            ) from error
    check_data_settings(model)
