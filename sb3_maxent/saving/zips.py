"""What saving and loading add to SB3's: a zip is never half written, and those of SB3's own SAC fit too."""

import io
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr

from sb3_maxent.errors import ParameterMismatchError
from sb3_maxent.saving.files import replace_atomically

COMPILED_LEVEL = "_orig_mod."


@contextmanager
def safe_destination(path: str | Path | io.BufferedIOBase) -> Iterator[str | Path | io.BufferedIOBase]:
    """What SB3's ``save`` should write to, so that an existing file is replaced only once the new one is complete."""
    if isinstance(path, str | Path):
        target = Path(path if Path(path).suffix else f"{Path(path)}.zip").resolve()
        if target.is_file() or not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with replace_atomically(target) as file:
                yield file
            return
    yield path


@contextmanager
def unmasked_errors() -> Iterator[None]:
    """SB3's ``load`` answers a ``ValueError`` from ``set_parameters`` by looking for an optimizer that only DQN has."""
    try:
        yield
    except KeyError as error:
        if isinstance(error.__context__, ValueError):
            raise error.__context__ from None
        raise


class Parameters(dict[str, Any]):
    """State dicts by name, and the loose ``variables`` and the model's ``attributes`` that a zip holds beside them."""

    def __init__(
        self, state_dicts: dict[str, Any], variables: dict[str, Any] | None = None, attributes: dict[str, Any] | None = None
    ) -> None:
        super().__init__(state_dicts)
        self.attributes = attributes or {}
        self.variables = {name: value for name, value in (variables or {}).items() if value is not None}


def read_parameters(source: Any, device: th.device | str) -> Parameters:
    """Those of a zip or a dictionary."""
    if isinstance(source, dict):
        return Parameters(source, getattr(source, "variables", None), getattr(source, "attributes", None))
    _, state_dicts, variables = load_from_zip_file(source, device=device, load_data=False)
    return Parameters(state_dicts, variables, _read_attributes(source))


def _read_attributes(path: str | Path | io.BufferedIOBase) -> dict[str, Any]:
    """A model's attributes as JSON holds them, without unpickling any. As in SB3, the path may lack its suffix."""
    is_bare = isinstance(path, str | Path) and not Path(path).exists()
    with ZipFile(f"{path}.zip" if is_bare else path) as archive:  # type: ignore[call-overload]
        return json.loads(archive.read("data")) if "data" in archive.namelist() else {}


def unwrapped(state: dict[str, Any]) -> dict[str, Any]:
    """A state dict without the level that ``torch.compile`` adds to the names of a network's weights."""
    if not any(COMPILED_LEVEL in name for name in state):
        return state
    return {name.replace(COMPILED_LEVEL, ""): value for name, value in state.items()}


def named_as_in(model: BaseAlgorithm, params: dict[str, Any]) -> dict[str, Any]:
    """The state dicts with the names that the model's own have, whichever of its networks went through ``torch.compile``."""
    renamed = dict(params)
    for owner, own in BaseAlgorithm.get_parameters(model).items():
        names = dict(zip(unwrapped(own), own, strict=True))
        if owner in params and list(names) != list(own):
            renamed[owner] = {names.get(name, name): value for name, value in params[owner].items()}
    return renamed


def fitting_parameters(model: BaseAlgorithm, source: dict[str, Any], exact_match: bool) -> dict[str, Any]:
    """State dicts that are ready for SB3's ``set_parameters``, or an error that says why they misfit."""
    # PyTorch's optimizers keep the very tensors that they load, so two models would share their moments.
    params = {name: deepcopy(state) if name.endswith("optimizer") else unwrapped(state) for name, state in source.items()}
    if exact_match and "policy" in params and "critic.optimizer" in params:
        _check_same_kind(model, params)
    for name in ("actor.optimizer", "critic.optimizer"):
        optimizer = recursive_getattr(model, name, None)
        if name in params and optimizer is not None and _n_parameters(params[name]) != _n_parameters(optimizer.state_dict()):
            warnings.warn(
                f"The saved {name} held other weights, as SB3's does with a shared encoder. It starts anew.", stacklevel=3
            )
            params[name] = optimizer.state_dict()
    return params


def _check_same_kind(model: Any, params: dict[str, Any]) -> None:
    own = model.get_parameters()
    # An actor fills in the margin that earlier weights lack.
    margin = {name for name in own["policy"] if ".margin." in name}
    if unmatched := sorted((params["policy"].keys() | margin) ^ own["policy"].keys()):
        raise ParameterMismatchError(
            f"The saved networks do not fit this {type(model).__name__}: only one of the two has {unmatched[0]}. "
            "Load the model with the class that saved it."
        )
    for name, saved in params["policy"].items():
        if (
            isinstance(weight := own["policy"][name], th.Tensor)
            and not th.nn.parameter.is_lazy(weight)
            and saved.shape != weight.shape
        ):
            raise ParameterMismatchError(
                f"The saved networks do not fit: size mismatch for {name}, which is {tuple(saved.shape)} there and "
                f"{tuple(weight.shape)} here."
            )


def _n_parameters(optimizer_state: dict[str, Any]) -> int:
    return sum(len(group["params"]) for group in optimizer_state["param_groups"])
