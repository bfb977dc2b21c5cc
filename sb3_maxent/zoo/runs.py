"""Find and open the models that the Zoo saves."""

import json
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from huggingface_sb3 import EnvironmentName

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.zoo.algos import ZOO_ALGOS


def find_model(path: Path, env_id: str) -> Path:
    """
    Return the zip that a path stands for.

    :param path: A model's zip, a run folder, or a log folder, whose newest run is taken
    :param env_id: The environment that the run trained on
    """
    if not path.is_dir():
        return path
    name = EnvironmentName(env_id)
    for pattern in (f"{name}.zip", "best_model.zip", "rl_model_*_steps.zip"):
        # The Zoo gives each run a sub-folder named after its environment.
        if models := [model for model in path.rglob(pattern) if (model.parent / name).is_dir()]:
            return max(models, key=lambda model: model.stat().st_mtime)
    raise ValueError(f"{path} holds no model of {env_id}. Train one: python -m rl_zoo3.train --algo sql --env {env_id}")


def load_model(path: Path) -> MaxEntAlgorithm:
    """Load a zip on the CPU. SB3 does not record its class, so try those whose arguments fit it best first."""
    try:
        with ZipFile(path) as archive:
            saved = json.loads(archive.read("data")).keys()
    except (BadZipFile, KeyError, ValueError):
        raise ValueError(f"{path} is not a saved model. Pass the zip that `save` wrote, or a Zoo run folder.") from None
    if "target_entropy" not in saved:
        raise ValueError(f"{path} is not a maximum-entropy model. Pass one trained with {', '.join(ZOO_ALGOS)}.")
    errors = []
    for algorithm in sorted(ZOO_ALGOS.values(), key=lambda algorithm: len(saved ^ set(algorithm.argument_names()))):
        try:
            return algorithm.load(path, device="cpu", verbose=0)
        except ValueError as error:
            errors.append(error)
    raise errors[0]
