"""Open the model of a Zoo run of any algorithm, SB3's own included."""

import pickle
from pathlib import Path
from typing import Any

from rl_zoo3.utils import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_maxent.algorithms.base import MaxEntAlgorithm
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
