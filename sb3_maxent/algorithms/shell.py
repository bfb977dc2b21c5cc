"""
SB3's attributes on a model whose state lies with its owners. Reading or assigning one reaches the owner.

The other layers of ``MaxEntAlgorithm`` build on this class. Each is a part of the interface, and forwards too.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache
from operator import attrgetter, is_
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_maxent.acting.collector import Collector
from sb3_maxent.acting.controller import Controller
from sb3_maxent.checks import inherited_arguments
from sb3_maxent.datasets import open_dataset
from sb3_maxent.learning.temperature import Temperature, has_start, parse_ent_coef
from sb3_maxent.networks.actors import Actor, TemperedActor, unwrapped
from sb3_maxent.networks.critics import Critic
from sb3_maxent.policies import MaxEntPolicy
from sb3_maxent.replay.replay import Replay
from sb3_maxent.replay.storage import Contents
from sb3_maxent.saving.run import Run
from sb3_maxent.settings import Settings
from sb3_maxent.training import Trainer

SelfModel = TypeVar("SelfModel", bound="Shell")

OWNERS = ("_controller", "_collector", "_replay", "_trainer")
NETWORKS = ("actor", "critic", "critic_target", "value_net", "value_net_target")
# What the loop itself assigns at every step.
CLOCK = frozenset({"num_timesteps", "offline_timesteps", "_episode_num", "_current_progress_remaining", "_reward_range"})
_read_settings = attrgetter(*Settings._fields)


class Owners(NamedTuple):
    """Where a model's state lies, beside its policy. See docs/architecture.md."""

    controller: Controller
    collector: Collector
    replay: Replay
    trainer: Trainer
    temperature: Temperature
    run: Run


class Owned:
    """
    A name under which SB3 or a saved file knows an owner's attribute.

    Before there are owners, as while ``load`` fills in a model, the value waits in ``vars(model)``.
    """

    def __init__(self, owner: str, attribute: str) -> None:
        self.owner, self.attribute = f"_{owner}", attribute

    def __set_name__(self, _cls: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, _cls: type | None = None) -> Any:
        if model is None:
            return self
        attributes = model.__dict__
        return getattr(attributes[self.owner], self.attribute) if self.owner in attributes else attributes.get(self.name)

    def __set__(self, model: Any, value: Any) -> None:
        if self.owner in model.__dict__:
            setattr(model.__dict__[self.owner], self.attribute, value)
        else:
            model.__dict__[self.name] = value

    def __delete__(self, model: Any) -> None:
        setattr(model, self.name, None)


def owned(owner: str, attribute: str) -> Any:
    """An ``Owned`` that stands in for an attribute of any type."""
    return Owned(owner, attribute)


def network_attribute(name: str) -> Any:
    """SB3's name on the model for one of the policy's networks. Assigning to either changes both."""

    def write(self: "Shell", network: Any) -> None:
        setattr(self.policy, name, network)
        vars(self)[name] = network
        self._adopt_actor()

    return property(lambda self: getattr(self.policy, name), write)


def temperature_attribute(name: str) -> Any:
    """An attribute of SB3's SAC that the ``Temperature`` holds. As in SB3, ``vars(model)`` lists it too."""

    def write(self: "Shell", value: Any) -> None:
        owner = vars(self).get("_temperature")
        if owner is not None and value is None and name != "ent_coef_tensor":
            owner.hold()
        if name == "ent_coef_tensor" and value is not None:
            value = th.as_tensor(value, dtype=th.float32, device=self.device)
        vars(self)[name] = vars(owner or self)[name] = value

    return property(lambda self: vars(vars(self).get("_temperature", self)).get(name), write)


@cache
def _owned_names(cls: type) -> list[str]:
    return [name for name in dir(cls) if isinstance(getattr(cls, name, None), Owned)]


@cache
def _setting_names(cls: Any) -> frozenset[str]:
    return frozenset([*cls.argument_names(), *Settings._fields, "observation_space", "action_space"])


class Shell(OffPolicyAlgorithm):
    """Keeps the arguments and the clock, and hands all else to the owners."""

    #: Whether it takes recurrent policies, action masks, Dict and Tuple actions, and a dataset
    has_all_features: ClassVar[bool] = True
    #: Whether it cannot do without a dataset, and the reward that stands for all of the dataset's, if any
    needs_dataset: ClassVar[bool] = False
    logged_reward: ClassVar[float | None] = None

    _first_values: ClassVar[dict[str, Any]] = {}

    actor: Actor = network_attribute("actor")
    critic: Critic = network_attribute("critic")
    critic_target: Critic = network_attribute("critic_target")
    log_ent_coef = temperature_attribute("log_ent_coef")
    ent_coef_tensor = temperature_attribute("ent_coef_tensor")
    ent_coef_optimizer = temperature_attribute("ent_coef_optimizer")

    _smoothed_noise = owned("controller", "noise")
    _memory = owned("controller", "memory")
    _was_reset = owned("controller", "was_reset")
    _masking_choice = owned("controller", "masking_choice")
    env = owned("collector", "env")
    _channels_last = owned("collector", "channels_last")
    _vec_normalize_env = owned("collector", "wrapper")
    _normalizer = owned("collector", "trained_with")
    _learned_raw = owned("collector", "learned_raw")
    _last_obs = owned("collector", "obs")
    _last_original_obs = owned("collector", "raw_obs")
    _uncounted = owned("collector", "uncounted")
    _last_masks = owned("collector", "masks")
    replay_buffer = owned("replay", "buffer")
    _logged = owned("replay", "dataset")
    _dataset_location = owned("replay", "dataset_location")
    _dataset_id = owned("replay", "dataset_id")
    _has_new_dataset = owned("replay", "has_new_dataset")
    _return_scale = owned("replay", "return_scale")
    _state_sample = owned("replay", "state_sample")
    _n_states_offered = owned("replay", "n_states_offered")
    _n_updates = owned("trainer", "n_updates")
    _has_borrowed_weights = owned("trainer", "has_borrowed_weights")

    _controller: Controller
    _collector: Collector
    _replay: Replay
    _trainer: Trainer
    _temperature: Temperature
    _run: Run
    #: How many of ``num_timesteps`` were offline updates, and not steps of the environment
    offline_timesteps = 0
    # Whether the arguments have been checked since one was assigned.
    _is_checked = False
    # While ``load`` builds the model, the names of the attributes that it was asked to change.
    _overridden: frozenset[str] | None = None

    # The arguments beyond those of SB3's base class that more than one layer reads.
    action_masking: Any
    backup_entropy: bool | str
    bc_updates: int
    bc_weight: float
    n_target_critics: int | None
    offline_updates: int | str
    reward_scale: Any
    target_entropy: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A class attribute under an owner's name would cut the owner off, so it becomes that attribute's first value."""
        super().__init_subclass__(**kwargs)
        for name in {name for base in cls.__bases__ for name in _owned_names(base)} & vars(cls).keys():
            if hasattr(first := vars(cls)[name], "__get__"):
                raise TypeError(f"{cls.__name__} cannot redefine {name}, which the model's owners hold. Assign it instead.")
            delattr(cls, name)
            cls._first_values = cls._first_values | {name: first}

    @classmethod
    def argument_names(cls) -> list[str]:
        """Every argument that the constructor takes."""
        return inherited_arguments(cls, Shell)

    @property
    def owners(self) -> Owners:
        """The objects that hold the model's state."""
        return Owners(self._controller, self._collector, self._replay, self._trainer, self._temperature, self._run)

    # Building the owners, and keeping them informed

    def _make_controller(self) -> Controller:
        return Controller(self.policy, self._settings(), self.seed)

    def _make_replay(self) -> Replay:
        return Replay(self._settings(), self._contents(), self.logged_reward)

    def _settings(self) -> Settings:
        return Settings._make(_read_settings(self))

    def _contents(self) -> Contents:
        policy = self.policy
        features = policy.action_masking, policy.is_recurrent, not policy.normalize_images
        return Contents(self.observation_space, self.action_space, policy.codec, self.env, *features)

    def _setup_owners(self) -> None:
        """Each starts from what the constructor, ``load`` or an earlier owner has left for it."""
        if "_trainer" in vars(self):
            return self._inform_owners()
        collector = Collector(self.observation_space, self.policy.codec.discrete if self.policy.action_masking else None)
        owners = self._make_controller(), collector, self._make_replay(), Trainer(self._settings())
        waiting = {name: vars(self).pop(name) for name in _owned_names(type(self)) if name in vars(self)}
        vars(self).update(zip(OWNERS, owners, strict=True))
        for name, value in (self._first_values | waiting).items():
            object.__setattr__(self, name, value)
        collector.keep_normalizer(collector.trained_with)

    def _dissolve_owners(self) -> None:
        """Take their state back, so that the model can be set up again. A call of ``learn`` keeps its owners."""
        if "_trainer" in vars(self) and self._run.call is None:
            vars(self).update(self._owned_state())
            for name in OWNERS:
                del vars(self)[name]

    def _owned_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _owned_names(type(self))}

    @contextmanager
    def _as_attributes(self) -> Iterator[None]:
        """Inside, ``vars(model)`` has the owners' state too. That is what SB3 saves."""
        vars(self).update(state := self._owned_state())
        try:
            yield
        finally:
            for name in state:
                vars(self).pop(name, None)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if (trainer := self.__dict__.get("_trainer")) is None:
            return
        if name in trainer.networks:
            trainer.networks[name] = value
        if name in _setting_names(type(self)):  # type: ignore[arg-type]
            self._inform_owners()
        elif name not in CLOCK:
            self._distrust()

    def _inform_owners(self) -> None:
        self._controller.settings = self._replay.settings = self._trainer.settings = self._settings()
        self._controller.policy, self._replay.contents, self._is_checked = self.policy, self._contents(), False
        self._distrust()

    def _distrust(self) -> None:
        """Anything may have changed, so the next step and the next round of updates check all that they rest on."""
        self._trainer.finish()
        self._controller.distrust()
        if self._run.call is not None:
            self._run.call.trusted_steps = 0

    def __copy__(self: SelfModel) -> SelfModel:
        """As in SB3, assigning to a copy's attribute leaves the original's alone."""
        twin = object.__new__(type(self))
        vars(twin).update({name: copy(value) if name in OWNERS else value for name, value in vars(self).items()})
        return twin

    def _check_arguments(self) -> None:
        """Refuse meaningless values, and put the others into their standard form."""
        raise NotImplementedError

    def _check_assignments(self) -> None:
        """Hold the arguments to their checks again if one was assigned, also straight into ``vars(model)``."""
        if not all(map(is_, _read_settings(self), self._trainer.settings)):
            self._inform_owners()
        if not self._is_checked:
            if self.n_steps != 1 and "gamma" in self.replay_buffer_kwargs:
                self.replay_buffer_kwargs = self.replay_buffer_kwargs | {"gamma": self.gamma}
            self._check_arguments()
            self._is_checked = True

    @property
    def _is_trained(self) -> bool:
        return self._n_updates > 0 or self._has_borrowed_weights or self.policy.starts_trained

    @property
    def _has_stepped(self) -> bool:
        return self.num_timesteps > self.offline_timesteps

    @property
    def _is_verbose(self) -> bool:
        return self.verbose >= 1 or self._run.shows_progress

    # Attributes whose assignment does more

    @property  # type: ignore[override]
    def policy(self) -> MaxEntPolicy:
        if "policy" not in vars(self):
            raise AttributeError("The model has no policy before it is set up.")
        return vars(self)["policy"]

    @policy.setter
    def policy(self, policy: MaxEntPolicy) -> None:
        vars(self)["policy"] = policy
        self._adopt_actor()

    @property
    def dataset(self) -> Any:
        """The dataset as it was given, or after loading its path."""
        return self._dataset_location if vars(self).get("dataset") is None else vars(self)["dataset"]

    @dataset.setter
    def dataset(self, dataset: Any) -> None:
        if "_replay" in vars(self):
            self._use_dataset(dataset)
        vars(self)["dataset"] = dataset

    def _use_dataset(self, dataset: Any) -> None:
        if dataset is not None and not self.has_all_features:
            raise ValueError(f"{type(self).__name__} cannot work with a dataset. SAC and SQL can.")
        self._replay.use_dataset(None if dataset is None else open_dataset(dataset), has_trained=self.num_timesteps > 0)

    @property
    def ent_coef(self) -> str | float:
        """A number fixes α, ``"auto_0.1"`` learns it from that start, and ``"auto"`` learns it from where it is."""
        return vars(self)["ent_coef"]

    @ent_coef.setter
    def ent_coef(self, ent_coef: str | float) -> None:
        if "_temperature" in vars(self):
            value, is_learned = parse_ent_coef(ent_coef)
            if not has_start(ent_coef):
                value = float(self._temperature()) or value
            if not is_learned and value == 0 and isinstance(unwrapped(self.actor), TemperedActor):
                raise ValueError("This policy is exp(Q / ent_coef), so ent_coef must be above 0.")
            if not is_learned:
                value = self._as_fixed_temperature(value)
            if has_start(ent_coef) or not self._temperature.is_learned:
                self._start_temperature(value, is_learned)
        vars(self)["ent_coef"] = ent_coef

    def _as_fixed_temperature(self, ent_coef: float) -> float:
        """α in the critics' units, for a number that was assigned."""
        return ent_coef

    def _start_temperature(self, value: float, is_learned: bool) -> None:
        self._temperature.start(value, is_learned, self.device, self.lr_schedule(self._current_progress_remaining))
        vars(self).update(vars(self._temperature))

    def _share_temperature(self) -> None:
        """SQL's actors read α from its owner. An actor that two models share reads that of the one which uses it."""
        actor = unwrapped(self.actor)
        if isinstance(actor, TemperedActor) and actor.temperature is not self._temperature:
            actor.temperature = self._temperature

    def _adopt_actor(self) -> None:
        """After the policy or the actor was assigned: if that brings an α along, the model goes on from it."""
        if hasattr(self, "_temperature") and isinstance(actor := unwrapped(self.actor), TemperedActor):
            ent_coef = actor.current_ent_coef()
            self._share_temperature()
            self._take_over_temperature(ent_coef)

    def _take_over_temperature(self, value: th.Tensor) -> None:
        """Go on from another model's α. A fixed one is a setting of this model, and stays."""
        own = float(self._temperature())
        if self._temperature.is_learned and float(value) > 0:
            self._temperature.continue_from(value)
        elif not math.isclose(own, float(value), rel_tol=1e-6):
            warnings.warn(
                f"The weights were learned at ent_coef={float(value):.4g}, but this model keeps its own {own:.4g}. Assign "
                "model.ent_coef to change that.",
                stacklevel=4,
            )
