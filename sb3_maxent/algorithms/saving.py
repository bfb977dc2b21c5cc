"""
Save and load a model: our zips, those of any version of SB3's SAC, and the parameters alone.

``saving/`` has the files. This puts the owners' state into them, and back.
"""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch as th
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.sac.sac import SAC as SB3SAC
from torch.nn.parameter import is_lazy

from sb3_maxent.acting.normalization import continue_statistics
from sb3_maxent.algorithms.arguments import check_normalization
from sb3_maxent.algorithms.parts import Parts
from sb3_maxent.algorithms.shell import NETWORKS, OWNERS
from sb3_maxent.checks import named_arguments
from sb3_maxent.errors import ParameterMismatchError
from sb3_maxent.layout import key_order
from sb3_maxent.learning.temperature import parse_ent_coef
from sb3_maxent.networks.actors import Actor, HybridActor
from sb3_maxent.policies import MaxEntPolicy
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.saving.run_folder import UNSHARED_ATTRIBUTES
from sb3_maxent.saving.zips import (
    Parameters,
    fitting_parameters,
    named_as_in,
    read_parameters,
    safe_destination,
    unmasked_errors,
    unwrapped,
)

SelfSaving = TypeVar("SelfSaving", bound="Saving")

# SB3's `load` treats these in its own way.
NOT_ASSIGNED = {"policy", "env", "device", "policy_kwargs"}


class Saving(Parts):
    """The zips and the parameters."""

    # What a checkpoint keeps and a zip does not: visited states, and paths on the user's machine.
    _private_params: ClassVar[tuple[str, ...]] = UNSHARED_ATTRIBUTES
    # The shape of each of the policy's weights, as the constructor or ``load`` builds them.
    _built_shapes: dict[str, Any] | None = None

    def save(
        self, path: str | Path | io.BufferedIOBase, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """
        Save the model as SB3's zip, to be shared. An existing file is replaced only once the new one is complete.

        :param path: Path of the zip, or an open file
        :param exclude: Attributes to leave out, in addition to the default ones
        :param include: Attributes to keep although they are left out by default
        """
        with safe_destination(path) as destination, self._as_attributes():
            super().save(destination, [*(exclude or ()), *self._private_params], include)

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
        elif is_learned != temperature.is_learned or not (is_learned or temperature() == value):
            vars(self)["ent_coef"] = "auto" if temperature.is_learned else float(temperature())
        self._built_shapes = self._weight_shapes()
        check_normalization(self, self.env)
        if self.env is not None:
            continue_statistics(self._vec_normalize_env, self._normalizer)

    def _migrate(self) -> None:
        """While ``load`` builds the model: bring the saved attributes into today's form."""
        if self._overridden is not None:
            attributes = migrate("model", dict(vars(self)))
            vars(self).clear()
            vars(self).update(attributes)

    def get_parameters(self) -> dict[str, dict]:
        """The state dicts of the networks and their optimizers, by name. α and the keys' order travel in the optimizers'."""
        self._share_temperature()
        if isinstance(self.actor, HybridActor):
            self.discrete_temperature.follow(self._discrete_ent_coef())
        params = {name: unwrapped(state) for name, state in super().get_parameters().items()}
        if "ent_coef_optimizer" in params:
            params["ent_coef_optimizer"]["log_ent_coef"] = self.log_ent_coef.detach()
        if "critic.optimizer" in params and (order := self._key_order()):
            params["critic.optimizer"]["key_order"] = order
        return params

    def _key_order(self) -> list[str]:
        """The networks read and write the parts of a ``Dict`` side by side, in this order. Other spaces have no parts."""
        paths = [*key_order(self.policy.observation_space), *key_order(self.policy.action_space)]
        return ["/".join(map(str, path)) for path in paths if path]

    def _check_key_order(self, params: dict[str, Any]) -> None:
        ours = self._key_order()
        theirs = params.get("critic.optimizer", {}).get("key_order", ours)
        if theirs != ours and sorted(theirs) == sorted(ours):
            raise ParameterMismatchError(
                f"The saved networks have the keys {theirs}, in this order, but here they are {ours}. Their entries would be "
                "mixed up. Use load, or give gymnasium.spaces.Dict a list of pairs in the saved order."
            )

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto") -> None:
        """
        Take over the networks, the optimizers and a learned temperature of another model.

        :param load_path_or_dict: Its zip, or what its ``get_parameters`` returned
        :param exact_match: Whether every network and optimizer must be there
        :param device: PyTorch device
        """
        source: Parameters = read_parameters(load_path_or_dict, device)
        self._check_key_order(source)
        is_loading, params = self._overridden is not None, fitting_parameters(self, source, exact_match)
        ent_coef = _saved_ent_coef(source, source.variables)
        if is_loading:
            # SB3's `load` writes the saved α into `log_ent_coef` or `ent_coef_tensor`, so begin with the saved kind.
            if (was_learned := "ent_coef_optimizer" in params) != self._temperature.is_learned:
                self._start_temperature(1.0, was_learned)
        elif not self._temperature.is_learned:
            params.pop("ent_coef_optimizer", None)
        elif ent_coef is not None:
            # The source's temperature may be fixed, and so have no optimizer.
            params.setdefault("ent_coef_optimizer", self.ent_coef_optimizer.state_dict())
        self._share_temperature()
        super().set_parameters(named_as_in(self, params), exact_match, device)  # type: ignore[arg-type]
        # An optimizer without state shows that the source has never trained.
        if not is_loading and "policy" in source and source.get("critic.optimizer", {"state": True})["state"]:
            self._has_borrowed_weights = True
        if not is_loading and ent_coef is not None:
            self._take_over_temperature(ent_coef)

    @contextmanager
    def _switching_actor(self, actor_class: type[Actor]) -> Iterator[None]:
        """Give the model an untrained actor of this kind, and leave all else as it is. An error inside undoes the switch."""
        previous = self.actor
        with th.random.fork_rng(devices=[]):
            self.policy.use_actor(self.policy.other_actor(actor_class))
        self._share_temperature()
        try:
            yield
        except BaseException:
            self.policy.use_actor(previous)
            raise
        self._built_shapes = self._built_shapes and self._weight_shapes()

    def _weight_shapes(self) -> dict[str, Any]:
        """By the names in the policy's state dict. A lazy layer has no shape yet."""
        state = self.get_parameters()["policy"]
        return {name: None if is_lazy(value) else getattr(value, "shape", None) for name, value in state.items()}

    def load_replay_buffer(self, path: str | Path | io.BufferedIOBase, truncate_last_traj: bool = True) -> None:
        """
        Load the transitions that ``save_replay_buffer`` wrote, into a buffer with this model's settings.

        :param path: The pickled buffer
        :param truncate_last_traj: Whether hindsight replay takes the last episode for finished
        """
        previous = self.replay_buffer
        try:
            super().load_replay_buffer(path, truncate_last_traj)
            self._check_assignments()
            self._replay.follow_settings(is_loaded=True)
        except BaseException:
            self.replay_buffer = previous
            raise

    def _excluded_save_params(self) -> list[str]:
        derived = ["batch_norm_stats", "batch_norm_stats_target", "_dense_dtype", "_temperature", *vars(self._temperature)]
        transient = ["checkpoint_extras", "dataset", "_logged", "_run", "_is_checked", "_built_shapes"]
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


def _saved_ent_coef(params: dict[str, Any], variables: dict[str, Any]) -> th.Tensor | None:
    """The α of the model that these state dicts and variables come from, if they tell."""
    log_ent_coef = variables.get("log_ent_coef", params.get("ent_coef_optimizer", {}).get("log_ent_coef"))
    if log_ent_coef is not None:
        return log_ent_coef.detach().exp().reshape(())
    return variables.get("ent_coef_tensor", params.get("policy", {}).get("actor.ent_coef"))
