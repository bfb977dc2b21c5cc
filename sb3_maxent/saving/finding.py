"""
Open a saved model whose class is not known: from its zip, its checkpoints or its Zoo run.

SB3's files do not say which class saved them. Ours do, so that a user's subclass is not taken for its parent.
"""

import pickle
import warnings
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sb3_maxent.saving.checkpoints import STATE_FILE, newest_intact_checkpoint
from sb3_maxent.saving.plain_data import from_bytes
from sb3_maxent.saving.run_folder import (
    locate_model,
    read_attributes,
    read_unshared,
    settings_folder,
    where_it_started,
)

# By name, since a hierarchy opens its lower level through this module.
CLASS_NAMES = ("SAC", "SQL", "ValueSAC", "HierarchicalSAC", "DIAYN", "VDS")
# The model's attribute, and so the key in a zip's data and among a checkpoint's attributes. It is "module:name".
CLASS_KEY = "_model_class"
# Only a model whose class overrides ``predict`` has this one.
OWN_PREDICT_KEY = "_has_own_predict"


def open_model(path: str | PathLike[str], device: str = "cpu") -> Any:
    """
    Load a model without an environment, and with the normalization that it was trained with.

    :param path: A model's zip, a Zoo run folder, or a folder of checkpoints
    :param device: PyTorch device
    """
    path = Path(path).expanduser()
    located = locate_model(path)
    absolute = located.resolve()
    # The pickles name custom classes, whose modules may lie where the run started.
    with where_it_started(located.parent):
        model = _load_checkpoint(absolute, device) if absolute.is_dir() else _load_zip(absolute, device)
    if not hasattr(model, "owners"):
        raise ValueError(f"{path} opens only as SB3's own SAC, whose policy or spaces this package cannot work with.")
    collector = model.owners.collector
    collector.keep_normalizer(collector.current_wrapper)
    return model


def _load_zip(path: Path, device: str) -> Any:
    data = read_attributes(path)
    policy_package = data.get("policy_class", {}).get("__module__", "").partition(".")[0]
    if "target_entropy" not in data or policy_package in ("sb3_contrib", "sbx"):
        raise ValueError(f"{path} is not a maximum-entropy model of one of these classes: {', '.join(CLASS_NAMES)}.")
    model = _load_by_record(path, data, device) or _load_by_attributes(path, data, device)
    for name, value in read_unshared(path).items():
        setattr(model, name, value)
    # Our zips hold the statistics of their own step. Those of SB3's SAC hold none, and the Zoo keeps them apart.
    settings = settings_folder(path.parent)
    if "reward_scale" not in data and hasattr(model, "owners") and settings and (settings / "vecnormalize.pkl").is_file():
        model.owners.collector.trained_with = pickle.loads((settings / "vecnormalize.pkl").read_bytes())
    return model


def _load_by_record(path: Path, data: dict[str, Any], device: str) -> Any:
    algorithm = recorded_class(data)
    try:
        return None if algorithm is None else algorithm.load(path, device=device, verbose=0)
    except TypeError as error:  # as when its constructor needs arguments that SB3's ``load`` does not pass
        warnings.warn(f"{algorithm.__name__}.load cannot open {path}: {error}", stacklevel=4)
        return None


def _load_by_attributes(path: Path, data: dict[str, Any], device: str) -> Any:
    """Without the class that saved a zip, try those that know the most of its attributes, the simplest first."""
    saved = set(data)
    classes = [resolve_name(f"sb3_maxent:{name}") for name in CLASS_NAMES]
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


def _load_checkpoint(folder: Path, device: str) -> Any:
    checkpoint = newest_intact_checkpoint(folder, check_replay=False)
    if algorithm := recorded_class(from_bytes((checkpoint.path / STATE_FILE).read_bytes())["model"]["attributes"]):
        return algorithm.load_checkpoint(folder, device=device)
    if (name := checkpoint.algorithm) not in CLASS_NAMES:
        raise ValueError(f"{folder} holds a {name}, which is not one of this package's classes. Use {name}.load_checkpoint.")
    return resolve_name(f"sb3_maxent:{name}").load_checkpoint(folder, device=device)


def record_class(model: Any) -> None:
    """Note the model's class where ``save`` finds it, and warn if it is being loaded without the class that saved it."""
    saved = vars(model).get(CLASS_KEY)
    lineage = [f"{cls.__module__}:{cls.__qualname__}" for cls in type(model).__mro__]
    # By name alone, since a class may have moved from a script into a module.
    if saved and not _is_ours(saved) and _bare(saved) not in [_bare(name) for name in lineage if not _is_ours(name)]:
        warnings.warn(
            f"This model was saved by {saved} and opens as {type(model).__name__}, without the methods that the former "
            "overrides. To keep them, define that class in a module that can be imported, and use its `load`.",
            stacklevel=2,
        )
    setattr(model, CLASS_KEY, lineage[0])
    vars(model).pop(OWN_PREDICT_KEY, None)
    if any("predict" in vars(cls) and not _is_ours(cls.__module__) for cls in type(model).__mro__):
        setattr(model, OWN_PREDICT_KEY, True)


def recorded_class(attributes: dict[str, Any]) -> Any:
    """Return the class that a saved model's attributes name, or ``None`` if they name none that can be imported."""
    try:
        found = resolve_name(attributes.get(CLASS_KEY, ""))
    except (ImportError, AttributeError, ValueError):
        found = None
    if hasattr(found, "load_checkpoint"):
        return found
    if attributes.get(OWN_PREDICT_KEY):
        raise ValueError(
            f"This model acts with the predict of {attributes[CLASS_KEY]}, which cannot be imported, so it would act "
            "differently here. Define that class in a module, and save the model again."
        )
    return None


def _is_ours(name: str) -> bool:
    return name.startswith(("sb3_maxent.", "stable_baselines3."))


def _bare(name: str) -> str:
    return name.replace(":", ".").rpartition(".")[2]
