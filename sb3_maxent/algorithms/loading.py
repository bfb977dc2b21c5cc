"""What ``load`` adds to SB3's: zips and policy classes of SB3's own SAC fit too."""

import warnings
from typing import Any, TypeVar

import torch as th
from stable_baselines3 import sac
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_maxent import policies
from sb3_maxent.algorithms.state_sample import StateSamplingAlgorithm
from sb3_maxent.algorithms.temperature import TemperedAlgorithm, parse_ent_coef
from sb3_maxent.errors import ParameterMismatchError

SelfLoading = TypeVar("SelfLoading", bound="LoadingAlgorithm")

SB3_EQUIVALENTS: dict[type, type[policies.MaxEntPolicy]] = {
    sac.MlpPolicy: policies.MlpPolicy,
    sac.CnnPolicy: policies.CnnPolicy,
    sac.MultiInputPolicy: policies.MultiInputPolicy,
}


def as_maxent_policy(policy_class: Any) -> type[policies.MaxEntPolicy]:
    """The class itself, or our equivalent of one of SB3's."""
    policy_class = SB3_EQUIVALENTS.get(policy_class, policy_class)
    if not (isinstance(policy_class, type) and issubclass(policy_class, policies.MaxEntPolicy)):
        raise ValueError(
            f"The policy {policy_class!r} is not a MaxEntPolicy. For a custom actor, subclass ContinuousActor from "
            "sb3_maxent.networks.actors and pass policy_kwargs=dict(actor_class=...): see docs/architecture.md."
        )
    return policy_class


class LoadingAlgorithm(StateSamplingAlgorithm, TemperedAlgorithm):
    """Loads saved parameters and takes a new env, or says why they do not fit."""

    @classmethod
    def load(cls: type[SelfLoading], *args: Any, **kwargs: Any) -> SelfLoading:
        """Load a zip written by ``save``. The arguments are those of SB3's ``load``."""
        try:
            model = super().load(*args, **kwargs)
        except KeyError as error:
            # SB3 answers a ValueError from set_parameters by looking for an optimizer that only DQN has.
            if isinstance(error.__context__, ValueError):
                raise error.__context__ from None
            raise
        if model.log_ent_coef is None:
            # The saved tensor must not undo an ent_coef that was passed to load.
            model.ent_coef_tensor.fill_(parse_ent_coef(model.ent_coef)[0])
        # SB3 restores a learned temperature only after set_parameters.
        model._share_temperature()
        model._check_normalization(model.env)
        return model

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        self._check_normalization(env)
        super().set_env(env, force_reset)

    def _check_normalization(self, env: Any) -> None:
        normalizer = unwrap_vec_normalize(env)
        normalizes = normalizer is not None and (normalizer.norm_obs or normalizer.norm_reward)
        if normalizes and getattr(self.policy, "reads_raw_observations", False):
            raise ValueError(
                "A composed model applies its parents' normalization itself, and needs raw observations and rewards. "
                "Pass the env without VecNormalize; in the Zoo, add --hyperparams normalize:False."
            )

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto") -> None:
        if not isinstance(load_path_or_dict, dict):
            _, load_path_or_dict, _ = load_from_zip_file(load_path_or_dict, device=device, load_data=False)
        params = dict(load_path_or_dict)
        if exact_match and "policy" in params:
            self._check_same_kind(params)
        for name in ("actor.optimizer", "critic.optimizer"):
            optimizer = recursive_getattr(self, name, None)
            if (
                name in params
                and optimizer is not None
                and _n_parameters(params[name]) != _n_parameters(optimizer.state_dict())
            ):
                warnings.warn(
                    f"The saved {name} held other weights, as SB3's does with a shared encoder. It starts anew.", stacklevel=2
                )
                params[name] = optimizer.state_dict()
        super().set_parameters(params, exact_match, device)
        self._share_temperature()

    def _check_same_kind(self, params: dict[str, Any]) -> None:
        unmatched = sorted(params["policy"].keys() ^ self.get_parameters()["policy"].keys())
        if unmatched and "critic.optimizer" in params:
            raise ParameterMismatchError(
                f"The saved networks do not fit this {type(self).__name__}: only one of the two has {unmatched[0]}. "
                "Load the model with the class that saved it."
            )
        if "critic.optimizer" in params and ("ent_coef_optimizer" in params) != (self.log_ent_coef is not None):
            saved = "learned" if self.log_ent_coef is None else "fixed"
            raise ValueError(f"The saved model has a {saved} temperature, so ent_coef cannot become {self.ent_coef!r}.")


def _n_parameters(optimizer_state: dict[str, Any]) -> int:
    return sum(len(group["params"]) for group in optimizer_state["param_groups"])
