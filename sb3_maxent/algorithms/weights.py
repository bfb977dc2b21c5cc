"""Move weights between models, with all that they rest on: α, the order of keys, and the units of observations and values."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch.nn.parameter import is_lazy

from sb3_maxent.acting.statistics import check_as_in_training, is_blank, plain_state, with_statistics
from sb3_maxent.algorithms.parts import Parts
from sb3_maxent.algorithms.recipe import policy_part
from sb3_maxent.errors import ParameterMismatchError
from sb3_maxent.layout import key_order
from sb3_maxent.networks.actors import Actor, HybridActor
from sb3_maxent.networks.base_model import Model
from sb3_maxent.networks.normalization import ObservationStandardizer, has_statistics
from sb3_maxent.saving.env_state import detached_normalizer
from sb3_maxent.saving.plain_data import from_bytes, to_bytes
from sb3_maxent.saving.zips import (
    Parameters,
    fitting_parameters,
    named_as_in,
    read_parameters,
    unwrapped,
)

GAIN = "critic.action_gain"


class Weights(Parts):
    """``get_parameters`` and ``set_parameters``. ``load`` goes through them too."""

    # The shape of each of the policy's weights, as the constructor or ``load`` builds them.
    _built_shapes: dict[str, Any] | None = None
    # The policy's ``normalize_observations``, if borrowed weights have decided that.
    _standardizes: bool | None = None

    def _take_env(self, env: VecEnv) -> None:
        """Use an env that has the model's spaces, and its statistics if it has any."""
        self.env, self._vec_normalize_env = env, unwrap_vec_normalize(env)
        if self._normalizer is not None:
            self._normalizer = self._vec_normalize_env
        self._collector.forget_trace()
        if isinstance(self.replay_buffer, HerReplayBuffer):
            self.replay_buffer.env = env

    def get_parameters(self) -> dict[str, dict]:
        """The state dicts of the networks and their optimizers, by name. The optimizers' also hold what the weights mean."""
        self._share_temperature()
        if isinstance(self.actor, HybridActor):
            self.discrete_temperature.follow(self._discrete_ent_coef())
        params = {name: unwrapped(state) for name, state in super().get_parameters().items()}
        if "ent_coef_optimizer" in params:
            params["ent_coef_optimizer"]["log_ent_coef"] = self.log_ent_coef.detach()
        if "critic.optimizer" in params and (order := self._key_order()):
            params["critic.optimizer"]["key_order"] = order
        normalizer = self._collector.current_wrapper
        if "critic.optimizer" in params and normalizer is not None and not is_blank(normalizer):
            state = bytearray(to_bytes(plain_state(normalizer)))
            params["critic.optimizer"]["vec_normalize"] = th.frombuffer(state, dtype=th.uint8)
        elif "critic.optimizer" in params and self._learned_raw:
            params["critic.optimizer"]["vec_normalize"] = None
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

    def _check_chosen_networks(self, saved: dict[str, Any]) -> None:
        """The recipe's critics have other layers than SB3's. Without ``exact_match``, a part of those would load silently."""
        if self._overridden is not None or not policy_part(self.chosen):
            return
        theirs, ours = _critic_shapes(saved), _critic_shapes(self.policy.state_dict())
        misfits = [name for name, shape in theirs.items() if ours.get(name) != shape]
        if theirs and GAIN in ours and GAIN not in theirs:
            misfits.append(GAIN)
        if misfits:
            raise ParameterMismatchError(
                f"The saved critics differ in {misfits[0]} from those that the recipe chose. Use load, or build this model "
                "as the saved one was. That may take recipe=False, or policy_kwargs=dict(n_atoms=None) for plain critics."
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
        self._check_chosen_networks(source.get("policy", {}))
        self._distrust()
        self._check_earlier_zip(source.attributes)
        is_whole = exact_match or "critic.optimizer" in source
        with self._switching_standardizer(source.get("policy"), is_whole):
            self._set_parameters(source, exact_match, device)

    def _check_earlier_zip(self, attributes: dict[str, Any]) -> None:
        """Earlier releases kept the statistics only in a pickle, which is not opened here. Refuse a sure mistake in units."""
        if "_learned_raw" in attributes or "_normalizer" not in attributes or not attributes.get("_n_updates"):
            return
        saved, own = attributes["_normalizer"], self._collector.current_wrapper
        # SB3 lists a pickled object's attributes as text.
        if saved is None or str(saved.get("norm_obs")) == "False":
            if self.env is not None:
                check_as_in_training(self.env, None, is_raw=True)
        elif own is None or not own.norm_obs or is_blank(own):
            raise ValueError(
                "These weights have learned under VecNormalize, and in a zip of an earlier release only load finds its "
                "statistics. Use load, or pass the loaded model's get_parameters()."
            )

    def _set_parameters(self, source: Parameters, exact_match: bool, device: th.device | str) -> None:
        is_loading, params = self._overridden is not None, fitting_parameters(self, source, exact_match)
        if not is_loading and "policy" in source and "vec_normalize" in source.get("critic.optimizer", ()):
            self._take_over_normalizer(source["critic.optimizer"]["vec_normalize"])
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
        if "policy" in source:
            vars(self.policy)["critic_scale"] = _scale_of_earlier_zip(source.attributes)
        super().set_parameters(named_as_in(self, params), exact_match, device)  # type: ignore[arg-type]
        # An optimizer without state shows that the source has never trained.
        if not is_loading and "policy" in source and source.get("critic.optimizer", {"state": True})["state"]:
            self._has_borrowed_weights = True
        self._share_scale()
        if not is_loading and ent_coef is not None:
            self._take_over_temperature(ent_coef)

    def _take_over_normalizer(self, saved: th.Tensor | None) -> None:
        """Show borrowed weights the observations that they were trained on: those of this ``VecNormalize``, or raw ones."""
        state = None if saved is None else from_bytes(saved.cpu().numpy().tobytes())
        normalizer = detached_normalizer(state, self.observation_space, self.action_space)
        if self.env is None:
            self._vec_normalize_env = None
            self._collector.keep_normalizer(normalizer)
        elif normalizer is None:
            check_as_in_training(self.env, None, is_raw=True)
        elif self._vec_normalize_env is None and self._run.call is not None:
            raise ValueError("These weights need a VecNormalize, which cannot be added during learn. Wrap the env before.")
        else:
            self._take_env(with_statistics(self.env, normalizer))
            self._normalizer = self._vec_normalize_env
            # The episodes under way have been seen through other statistics.
            self._last_obs = None
        self._learned_raw = normalizer is None or not normalizer.norm_obs

    @contextmanager
    def _switching_standardizer(self, saved: dict[str, Any] | None, is_whole: bool) -> Iterator[None]:
        """Standardize observations if the saved policy did, and only then. An error inside undoes the switch."""
        previous, own, theirs = self.policy.standardizer, unwrapped(self.policy.state_dict()), has_statistics(saved or {})
        # A part of the weights that lacks statistics tells nothing.
        is_whole = is_whole or all(name in (saved or ()) for name in own if "standardizer." not in name)
        if saved is None or theirs == has_statistics(own) or not (theirs or is_whole):
            yield
            return
        self._use_standardizer(self.policy.make_standardizer().to(self.device) if theirs else None)
        try:
            yield
        except BaseException:
            self._use_standardizer(previous)
            raise
        self._standardizes, self._built_shapes = theirs, self._built_shapes and self._weight_shapes()

    def _use_standardizer(self, standardizer: ObservationStandardizer | None) -> None:
        added = [module for network in self._trainer.networks.values() for module in network.modules()]
        for network in (self.policy, *added):
            if isinstance(network, Model):
                network.use_standardizer(standardizer)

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


def _scale_of_earlier_zip(attributes: dict[str, Any]) -> tuple[float] | None:
    """Its weights do not tell their ``reward_scale``, but its attributes tell a fixed one. SB3's zips have none."""
    scale = attributes.get("reward_scale", 1.0)
    return (scale,) if attributes and isinstance(scale, int | float) else None


def _saved_ent_coef(params: dict[str, Any], variables: dict[str, Any]) -> th.Tensor | None:
    """The α of the model that these state dicts and variables come from, if they tell."""
    log_ent_coef = variables.get("log_ent_coef", params.get("ent_coef_optimizer", {}).get("log_ent_coef"))
    if log_ent_coef is not None:
        return log_ent_coef.detach().exp().reshape(())
    return variables.get("ent_coef_tensor", params.get("policy", {}).get("actor.ent_coef"))


def _critic_shapes(state_dict: dict[str, Any]) -> dict[str, th.Size]:
    return {name: value.shape for name, value in unwrapped(state_dict).items() if name.startswith(("critic.qf", GAIN))}
