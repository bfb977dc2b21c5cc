"""What a Zoo run keeps beside its zip, and when its env fails."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.saving.run_folder import write_unshared


def learn(original: Callable[..., None], manager: ExperimentManager, model: Any) -> None:
    """A run without checkpoints saves after a failure as the Zoo does after Ctrl-C."""
    if not isinstance(model, MaxEntAlgorithm):
        return original(manager, model)
    # The best model's zip needs the dataset's path even if the run is killed.
    write_unshared(model, Path(manager.save_path))
    try:
        original(manager, model)
    except BaseException:
        if model._run.has_failed and manager.save_freq <= 0 and model.num_timesteps > 0:
            manager.save_trained_model(model)
        raise


def save_trained_model(original: Callable[..., None], manager: ExperimentManager, model: Any) -> None:
    """Keep in the run's folder what its zip leaves out."""
    original(manager, model)
    if isinstance(model, MaxEntAlgorithm):
        write_unshared(model, Path(manager.save_path))
