"""Open a saved model whose class is not known: from its zip, its checkpoints or its Zoo run."""

from __future__ import annotations

import pickle
import warnings
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.vec_env import DummyVecEnv

import sb3_maxent
from sb3_maxent.saving.checkpoints import DamagedCheckpointError, checkpoint_paths, newest_intact_checkpoint
from sb3_maxent.saving.model_class import CLASS_KEY, recorded_class
from sb3_maxent.saving.plain_data import from_bytes
from sb3_maxent.saving.replay import restore_replay
from sb3_maxent.saving.run import STATE_FILE
from sb3_maxent.saving.run_folder import CHECKPOINT_FOLDER, locate_model, read_attributes, settings_folder, where_it_started
from sb3_maxent.saving.unshared import read_unshared

if TYPE_CHECKING:
    from sb3_maxent.algorithms.base import MaxEntAlgorithm

# By name, since a hierarchy opens its lower level through this module.
CLASS_NAMES = ("SAC", "SQL", "ValueSAC", "HierarchicalSAC", "DIAYN", "VDS")


def open_model(path: str | PathLike[str], device: str = "cpu", with_replay: bool = False) -> MaxEntAlgorithm:
    """
    Load a model without an environment, and with the normalization that it was trained with.

    :param path: A model's zip, a Zoo run folder, or a folder of checkpoints
    :param device: PyTorch device
    :param with_replay: Whether to also read the replay buffer, if ``path`` is a folder that has one
    """
    path = Path(path).expanduser()
    located = locate_model(path)
    absolute = located.resolve()
    # The pickles name custom classes, whose modules may lie where the run started.
    with where_it_started(located.parent):
        model = _load_checkpoint(absolute, device) if absolute.is_dir() else _load_zip(absolute, device)
    if not hasattr(model, "_normalizer"):
        raise ValueError(f"{path} opens only as SB3's own SAC, whose policy or spaces this package cannot work with.")
    model._normalizer = model._vec_normalize_env or model._normalizer
    model._setup_normalizer()
    if with_replay:
        _restore_replay(model, path)
    return model


def _load_zip(path: Path, device: str) -> MaxEntAlgorithm:
    data = read_attributes(path)
    policy_package = data.get("policy_class", {}).get("__module__", "").partition(".")[0]
    if "target_entropy" not in data or policy_package in ("sb3_contrib", "sbx"):
        raise ValueError(f"{path} is not a maximum-entropy model of one of these classes: {', '.join(CLASS_NAMES)}.")
    model = _load_by_record(path, data, device) or _load_by_attributes(path, data, device)
    vars(model).update(read_unshared(path))
    # Our zips hold the statistics of their own step. Those of SB3's SAC hold none, and the Zoo keeps them apart.
    settings = settings_folder(path.parent)
    if "reward_scale" not in data and settings and (settings / "vecnormalize.pkl").is_file():
        model._normalizer = pickle.loads((settings / "vecnormalize.pkl").read_bytes())
    return model


def _load_by_record(path: Path, data: dict[str, Any], device: str) -> MaxEntAlgorithm | None:
    algorithm = recorded_class(data)
    try:
        return None if algorithm is None else algorithm.load(path, device=device, verbose=0)
    except TypeError as error:  # as when its constructor needs arguments that SB3's ``load`` does not pass
        warnings.warn(f"{algorithm.__name__}.load cannot open {path}: {error}", stacklevel=4)
        return None


def _load_by_attributes(path: Path, data: dict[str, Any], device: str) -> MaxEntAlgorithm:
    """Without the class that saved a zip, try those that know the most of its attributes, the simplest first."""
    saved = set(data)
    classes = [getattr(sb3_maxent, name) for name in CLASS_NAMES]
    arguments = {algorithm: set(algorithm.argument_names()) for algorithm in classes}
    most_known = max(len(names & saved) for names in arguments.values())
    errors = []
    for algorithm in sorted(classes, key=lambda algorithm: len(arguments[algorithm])):
        if len(arguments[algorithm] & saved) == most_known:
            try:
                return algorithm.load(path, device=device, verbose=0)
            except ValueError as error:
                errors.append(error)
    if CLASS_KEY in data:
        raise ValueError(f"{path} was saved by {data[CLASS_KEY]}, which is not available here. {errors[0]}") from errors[0]
    raise errors[0]


def _load_checkpoint(folder: Path, device: str) -> MaxEntAlgorithm:
    checkpoint = newest_intact_checkpoint(folder, check_replay=False)
    if algorithm := recorded_class(from_bytes((checkpoint.path / STATE_FILE).read_bytes())["model"]["attributes"]):
        return algorithm.load_checkpoint(folder, device=device)
    if (name := checkpoint.algorithm) not in CLASS_NAMES:
        raise ValueError(f"{folder} holds a {name}, which is not one of this package's classes. Use {name}.load_checkpoint.")
    return getattr(sb3_maxent, name).load_checkpoint(folder, device=device)


def _restore_replay(model: MaxEntAlgorithm, path: Path) -> None:
    if (path / "replay_buffer.pkl").is_file():
        model.replay_buffer = load_from_pkl(path / "replay_buffer.pkl")
    elif folders := [folder for folder in (path / CHECKPOINT_FOLDER, path) if checkpoint_paths(folder)]:
        _read_checkpoint_replay(model, folders[0])


def _read_checkpoint_replay(model: MaxEntAlgorithm, folder: Path) -> None:
    """Give a model that has no env the replay buffer of its newest checkpoint, unless that is damaged."""
    try:
        checkpoint = newest_intact_checkpoint(folder)
    except DamagedCheckpointError:
        warnings.warn(f"The replay in {folder} is damaged or missing, so it is not used.", stacklevel=2)
        return
    # A buffer is built only for a model with an env, though no step is taken here.
    stand_in: gym.Env = gym.Env()
    stand_in.observation_space, stand_in.action_space = model.observation_space, model.action_space
    model.env = DummyVecEnv([lambda: stand_in])
    model._setup_replay()
    model.env = None
    assert model.replay_buffer is not None
    bookkeeping = from_bytes((checkpoint.path / STATE_FILE).read_bytes())["replay"]
    restore_replay(checkpoint.replay_folder, model.replay_buffer, checkpoint.segments, bookkeeping)
