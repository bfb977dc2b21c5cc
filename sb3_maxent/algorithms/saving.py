"""
Save and load a model: our zips, and those of any version of SB3's SAC.

``saving/`` has the files. This puts the owners' state into them, and back.
"""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.sac.sac import SAC as SB3SAC

from sb3_maxent.acting.statistics import as_in_training
from sb3_maxent.algorithms.arguments import check_normalization
from sb3_maxent.algorithms.shell import NETWORKS, OWNERS
from sb3_maxent.algorithms.weights import Weights
from sb3_maxent.checks import named_arguments
from sb3_maxent.learning.temperature import parse_ent_coef
from sb3_maxent.observations import map_parts
from sb3_maxent.policies import MaxEntPolicy
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.saving.run_folder import UNSHARED_ATTRIBUTES
from sb3_maxent.saving.zips import (
    safe_destination,
    unmasked_errors,
)

SelfSaving = TypeVar("SelfSaving", bound="Saving")

# SB3's `load` treats these in its own way.
NOT_ASSIGNED = {"policy", "env", "device", "policy_kwargs"}


class Saving(Weights):
    """The zips, and the replay buffer's file."""

    # What a checkpoint keeps and a zip does not: visited states, and paths on the user's machine.
    _private_params: ClassVar[tuple[str, ...]] = (*UNSHARED_ATTRIBUTES, "_uncounted")

    def save(
        self, path: str | Path | io.BufferedIOBase, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """
        Save the model as SB3's zip, to be shared. An existing file is replaced only once the new one is complete.

        :param path: Path of the zip, or an open file
        :param exclude: Attributes to leave out, in addition to the default ones
        :param include: Attributes to keep although they are left out by default
        """
        # Without a VecNormalize, that is one more visited state, which nothing reads.
        unused = ["_last_original_obs"] if self._vec_normalize_env is None else []
        with safe_destination(path) as destination, self._as_attributes():
            if self._last_obs is not None:
                # NumPy pickles a transposed image in a way that its earlier releases cannot read.
                vars(self)["_last_obs"] = map_parts(np.ascontiguousarray, self._last_obs)
            super().save(destination, [*(exclude or ()), *self._private_params, *unused], include)

    @classmethod
    def load(
        cls: type[SelfSaving],
        path: str | Path | io.BufferedIOBase,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfSaving:
        """Load a zip written by ``save``. The arguments are those of SB3's ``load``, and ``kwargs`` change the model's."""
        if kwargs.get("action_masking") == "auto":
            kwargs["_masking_choice"] = kwargs.pop("action_masking")  # The saved networks tell whether they have masks.
        options: dict[str, Any] = dict(env=env, device=device, print_system_info=print_system_info, force_reset=force_reset)
        options["custom_objects"] = custom_objects
        # SB3 drops the custom objects that the file has no entry for, as an older file has none for a newer argument.
        assigned = set(cls.argument_names()) - NOT_ASSIGNED
        overrides = {name: value for name, value in (custom_objects or {}).items() if name in assigned} | kwargs
        if "recipe" in overrides:
            raise ValueError(
                "The recipe is followed when a model is built, and a loaded one keeps its settings. Leave it out."
            )
        try:
            with unmasked_errors():
                model = super().load(path, **options, **overrides, _overridden=frozenset(overrides))
        except ValueError as error:
            if (sb3s := _load_as_sb3(cls, path, options, overrides)) is None:
                raise
            warnings.warn(f"This zip of SB3's opens as SB3's own SAC, because ours cannot hold it. {error}", stacklevel=2)
            return sb3s
        Saving._finish_loading(model)
        return model

    def _finish_loading(self) -> None:
        """An ``ent_coef`` that was passed to ``load`` overrules the saved α. Otherwise the attribute follows that."""
        (value, is_learned), temperature = parse_ent_coef(self.ent_coef), self._temperature
        if "ent_coef" in vars(self).pop("_overridden") and not (is_learned and temperature.is_learned):
            self.ent_coef = self.ent_coef
        elif is_learned != temperature.is_learned or not (is_learned or temperature() == value * self._chosen_factor):
            vars(self)["ent_coef"] = "auto" if temperature.is_learned else float(temperature()) / self._chosen_factor
        self._built_shapes = self._weight_shapes()
        check_normalization(self, self.env)
        if self.env is not None:
            self._take_env(as_in_training(self.env, self._normalizer, self._learned_raw))

    def _migrate(self) -> None:
        """While ``load`` builds the model: bring the saved attributes into today's form."""
        if self._overridden is not None:
            attributes = migrate("model", dict(vars(self)))
            vars(self).clear()
            vars(self).update(attributes)

    def load_replay_buffer(self, path: str | Path | io.BufferedIOBase, truncate_last_traj: bool = True) -> None:
        """
        Load the transitions that ``save_replay_buffer`` wrote, into a buffer with this model's settings.

        :param path: The pickled buffer
        :param truncate_last_traj: Whether hindsight replay takes the last episode for finished
        """
        previous = self.replay_buffer
        try:
            self._check_assignments()
            super().load_replay_buffer(path, truncate_last_traj)
            self._replay.follow_settings(is_loaded=True)
        except BaseException:
            self.replay_buffer = previous
            raise

    def _excluded_save_params(self) -> list[str]:
        derived = ["batch_norm_stats", "batch_norm_stats_target", "_dense_dtype", "_temperature", *vars(self._temperature)]
        transient = ["checkpoint_extras", "dataset", "_logged", "_run", "_is_checked", "_built_shapes", "_shared_scale"]
        return [*super()._excluded_save_params(), *OWNERS, *NETWORKS, *derived, *transient]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        trained = [name for name in ("actor", "critic", "value_net") if hasattr(getattr(self, name, None), "optimizer")]
        state_dicts = [
            "policy",
            *self._trainer.networks,
            *(f"{name}.optimizer" for name in (*trained, *self._trainer.networks)),
        ]
        if self._temperature.is_learned:
            return [*state_dicts, "ent_coef_optimizer"], ["log_ent_coef"]
        return state_dicts, ["ent_coef_tensor"]


def _load_as_sb3(cls: type, path: Any, options: dict[str, Any], overrides: dict[str, Any]) -> Any:
    """SB3's model, if SB3 wrote the file and nothing of ours is asked for. It accepts more spaces and policies."""
    own_arguments = set(cls.argument_names()) - set(named_arguments(SB3SAC.__init__))  # type: ignore[attr-defined]
    if (cls.__module__, cls.__name__) != ("sb3_maxent.algorithms.sac", "SAC") or own_arguments & overrides.keys():
        return None
    try:
        model = SB3SAC.load(path, **options, **overrides)
    except Exception:
        return None
    is_sb3s = isinstance(model.policy, SACPolicy) and not isinstance(model.policy, MaxEntPolicy)
    return model if is_sb3s else None
