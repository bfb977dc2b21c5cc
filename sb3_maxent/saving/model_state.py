"""What SB3's ``save`` keeps of a model, divided into plain data and the few objects that need pickle."""

import io
from typing import Any, TypeVar

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import data_to_json, json_to_data, recursive_getattr, save_to_zip_file
from stable_baselines3.common.type_aliases import GymEnv

from sb3_maxent.saving.plain_data import is_plain

Model = TypeVar("Model", bound=BaseAlgorithm)


def capture_model(model: BaseAlgorithm) -> tuple[dict[str, Any], str]:
    """Return the model's plain state, and its other attributes (classes, spaces, schedules) pickled as in SB3's zip."""
    state_dict_names, variable_names = model._get_torch_save_params()
    excluded = {*model._excluded_save_params(), *(name.split(".")[0] for name in state_dict_names + variable_names)}
    # The normalizer is stored with the env, also if an algorithm keeps it under a second name.
    normalizer_names = [name for name, value in vars(model).items() if value is not None and value is model._vec_normalize_env]
    attributes = {name: value for name, value in vars(model).items() if name not in {*excluded, *normalizer_names}}
    state: dict[str, Any] = {
        "normalizer_names": normalizer_names,
        "parameters": model.get_parameters(),
        "variables": {name: recursive_getattr(model, name) for name in variable_names},
        "attributes": {name: value for name, value in attributes.items() if is_plain(value)},
    }
    return state, data_to_json({name: value for name, value in attributes.items() if name not in state["attributes"]})


def rebuild_model(
    model_class: type[Model],
    state: dict[str, Any],
    pickled: str,
    env: GymEnv | None,
    device: th.device,
    custom_objects: dict[str, Any] | None,
) -> Model:
    """Undo ``capture_model``. This goes through the class's own ``load``, so that a model is built in one way only."""
    attributes = {**state["attributes"], **json_to_data(pickled, custom_objects)}
    # JSON turns tuples into lists, so the archive holds only numbers and text. The other values are handed over as they are.
    others = {name: value for name, value in attributes.items() if type(value) not in (str, int, float, bool)}
    others |= custom_objects or {}
    archive = io.BytesIO()
    save_to_zip_file(archive, attributes | dict.fromkeys(others), state["parameters"], state["variables"])
    return model_class.load(archive, env=env, device=device, custom_objects=others, force_reset=False)
