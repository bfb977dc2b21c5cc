"""Choose the classes and sizes of a policy's networks from its spaces and arguments, or say why those do not fit."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN

from sb3_maxent.checks import check_count, check_flag, did_you_mean
from sb3_maxent.errors import NotAnImageError
from sb3_maxent.masks import MASK_KEY, WITHOUT_MASKS, has_mask_key
from sb3_maxent.networks import actors
from sb3_maxent.networks.base_model import Model
from sb3_maxent.networks.critics import CategoricalCritic, Critic, DiscreteCritic, DuelingCritic
from sb3_maxent.networks.discrete_categorical import CategoricalDiscreteCritic, CategoricalDuelingCritic
from sb3_maxent.networks.drq import DrQExtractor
from sb3_maxent.networks.mlp import EXPANSION
from sb3_maxent.networks.quantiles import ImplicitDuelingCritic, ImplicitQuantileCritic, TruncatedQuantileCritic
from sb3_maxent.spaces import MOST_JOINT_ACTIONS, MOST_OUTPUTS

MOST_WEIGHTS = 10**9
NORMALIZATIONS = ("layer_norm", "batch_norm", "weight_projection")
# The arguments that only critics of a distribution take.
DISTRIBUTION_SETTINGS = ("n_atoms", "n_quantiles", "top_quantiles_to_drop_per_net")


def extractor_class(cls: Any, space: spaces.Space, normalize_images: bool) -> type[BaseFeaturesExtractor]:
    """The encoder that a policy class names, or else the one that the space suggests."""
    if cls.default_extractor is DrQExtractor:
        return DrQExtractor
    if isinstance(space, spaces.Dict):
        if cls.default_extractor not in (None, CombinedExtractor):
            raise ValueError(f"{cls.__name__} cannot read Dict observations. Use MultiInputPolicy.")
        return CombinedExtractor
    if cls.default_extractor is CombinedExtractor:
        raise ValueError(f"{cls.__name__} needs a Dict of observations, not {space}. Use MlpPolicy or CnnPolicy.")
    if cls.default_extractor is NatureCNN and not is_image_space(space, normalized_image=not normalize_images):
        raise NotAnImageError(
            f"{cls.__name__} needs images of type uint8 from 0 to 255, not {space}. Use MlpPolicy, or for images that "
            "are already scaled pass policy_kwargs=dict(normalize_images=False)."
        )
    return cls.default_extractor or (NatureCNN if is_image_space(space) else FlattenExtractor)


def actor_class(policy: Model, actor_class: type[actors.Actor] | None, use_sde: bool) -> type[actors.Actor]:
    """The actor that was asked for, or else the usual one. For hybrid actions, it is that of their continuous part."""
    is_continuous = policy.codec.continuous is not None
    actor_class = actor_class or (actors.GaussianActor if is_continuous else actors.CategoricalActor)
    if not issubclass(actor_class, actors.ContinuousActor if is_continuous else actors.DiscreteActor):
        raise ValueError(f"{actor_class.__name__} cannot act in {policy.action_space}. Use MlpPolicy, which fits the space.")
    if use_sde and actor_class is actors.GaussianActor:
        return actors.StateDependentNoiseActor
    if use_sde and not issubclass(actor_class, actors.StateDependentNoiseActor):
        raise ValueError(f"use_sde needs the Gaussian actor, not {actor_class.__name__}. Use action_smoothing instead.")
    return actor_class


def critic_class(policy: Model, dueling: bool, n_atoms: int | None, n_quantiles: int | None) -> type[Critic]:
    if dueling and policy.codec.continuous is not None:
        raise ValueError("dueling needs discrete actions. Leave it out for a Box action space.")
    if n_atoms is None and n_quantiles is None:
        return Critic if policy.codec.continuous is not None else DuelingCritic if dueling else DiscreteCritic
    if (discrete := policy.codec.discrete) is None:
        return TruncatedQuantileCritic if n_atoms is None else CategoricalCritic
    name = "n_quantiles" if n_atoms is None else "n_atoms"
    if policy.codec.continuous is not None or not discrete.is_joint:
        raise ValueError(
            f"{name} needs continuous actions, a Discrete space, or at most {MOST_JOINT_ACTIONS} combinations of discrete "
            f"actions. Set it to None for {policy.action_space}."
        )
    if n_atoms is None:
        # The loss pairs each quantile with each of every next action's.
        n_pairs = check_count("n_quantiles", n_quantiles, low=2) ** 2 * discrete.dim
        check_count("The square of n_quantiles times the number of actions", n_pairs, high=MOST_OUTPUTS)
        return ImplicitDuelingCritic if dueling else ImplicitQuantileCritic
    check_count("n_atoms times the number of actions", check_count("n_atoms", n_atoms) * discrete.dim, high=MOST_OUTPUTS)
    return CategoricalDuelingCritic if dueling else CategoricalDiscreteCritic


def distribution_settings(policy: Model, arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a policy's arguments that make its critics give a distribution, if they fit the others."""
    given = {name: arguments[name] for name in DISTRIBUTION_SETTINGS if arguments[name] is not None}
    has_quantiles, is_discrete = "n_quantiles" in given, policy.codec.continuous is None
    if has_quantiles and "n_atoms" in given:
        raise ValueError("n_quantiles and n_atoms are two kinds of critic. Set one of them to None.")
    if "top_quantiles_to_drop_per_net" in given and (is_discrete or not has_quantiles):
        raise ValueError("top_quantiles_to_drop_per_net needs n_quantiles and continuous actions. Leave it out.")
    if has_quantiles and is_discrete and arguments["weight_projection"]:
        raise ValueError("With discrete actions, n_quantiles adds layers that weight_projection cannot hold. Leave one out.")
    return given


def check_masking(policy: Model, critic_only_keys: Collection[str]) -> None:
    """Refuse a policy that could not obey action masks."""
    if policy.codec.discrete is None:
        raise ValueError(f"action_masking needs discrete actions, which {policy.action_space} lacks. Leave it out.")
    if MASK_KEY in critic_only_keys:
        raise ValueError(f"The actor must see the {MASK_KEY!r} to obey it. Take it out of critic_only_keys.")
    shape, space = (sum(policy.codec.discrete.sizes),), policy.observation_space
    if has_mask_key(space) and (given := space[MASK_KEY].shape) != shape:  # type: ignore[index]
        raise ValueError(f"The observation's {MASK_KEY!r} must have the shape {shape}, not {given}. {WITHOUT_MASKS}")


def split_arch(net_arch: Any, n_critics: int, residual: bool = False) -> tuple[list[int], list[int]]:
    """The actor's hidden sizes and the critics'."""
    arches: list[Any] = [net_arch.get("pi"), net_arch.get("qf")] if isinstance(net_arch, dict) else [net_arch, net_arch]
    if not all(isinstance(arch, (list, tuple)) for arch in arches):
        raise ValueError(f"net_arch must be a list of layer sizes, or dict(pi=[...], qf=[...]), not {net_arch!r}.")
    check_count("The number of layers in net_arch", max(map(len, arches)), low=0)
    actor_arch, critic_arch = ([check_count("A layer size in net_arch", width) for width in arch] for arch in arches)
    if residual and any(len(set(arch)) != 1 for arch in (actor_arch, critic_arch)):
        raise ValueError(f"With residual, each network needs blocks of one width, such as [256, 256], not {net_arch!r}.")
    n_weights = _n_hidden_weights(actor_arch, residual) + n_critics * _n_hidden_weights(critic_arch, residual)
    if n_weights > MOST_WEIGHTS:
        raise ValueError(f"net_arch and n_critics give {n_weights:,} hidden weights, and the limit is {MOST_WEIGHTS:,}.")
    return actor_arch, critic_arch


def _n_hidden_weights(arch: list[int], residual: bool) -> int:
    return sum(2 * EXPANSION * width**2 for width in arch) if residual else sum(a * b for a, b in pairwise(arch))


def actor_layers(arguments: dict[str, Any], has_weights: bool) -> dict[str, bool]:
    """The options of the actor's hidden layers that a policy's arguments turn on."""
    norms = NORMALIZATIONS if check_flag("normalize_actor", arguments.get("normalize_actor", False)) else ()
    if norms and not has_weights:
        raise ValueError("normalize_actor has no effect on the softmax of Q, which has no layers of its own. Leave it out.")
    if norms and not any(arguments[name] for name in norms):
        raise ValueError(f"normalize_actor gives the actor the critics' normalization. Turn on one of {', '.join(norms)}.")
    return {name: True for name in ("residual", *norms) if arguments.get(name) and has_weights}


def check_critic_only_keys(keys: Sequence[str] | str | None, space: spaces.Space) -> tuple[str, ...]:
    """Return the entries that a simulator knows and a robot does not (Pinto et al., 2018). A single one may be given bare."""
    if keys is not None and not isinstance(keys, str | list | tuple):
        raise ValueError(f"critic_only_keys must be a list of the observation's keys, not {keys!r}.")
    if not (keys := (keys,) if isinstance(keys, str) else tuple(keys or ())):
        return ()
    if not isinstance(space, spaces.Dict):
        raise ValueError(f"critic_only_keys needs Dict observations, not {space}. Give what only the critics see a key.")
    known = list(space.keys())
    for key in keys:
        if key not in known:
            raise ValueError(f"critic_only_keys names {key!r}, which the observation lacks. {did_you_mean(str(key), known)}")
    if set(keys) == set(known):
        raise ValueError("critic_only_keys names every key of the observation. Leave the actor at least one.")
    return keys
