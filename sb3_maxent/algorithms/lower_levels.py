"""Turn a trained model into the frozen levels of a hierarchy. Blueprints say how to rebuild them, and are saved with it."""

from pathlib import Path
from typing import Any

from gymnasium import spaces

from sb3_maxent.algorithms.arguments import special_features
from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.diayn import DIAYN
from sb3_maxent.networks.actors import FlowActor
from sb3_maxent.networks.actors.upper import UpperActor
from sb3_maxent.networks.levels import Level, LevelStack, SkillLevel, is_part_of
from sb3_maxent.networks.normalization import observation_moments
from sb3_maxent.observations import without_keys
from sb3_maxent.saving.finding import open_model

Blueprint = dict[str, Any]


def open_lower_level(lower: Any, observation_space: spaces.Space, action_space: spaces.Space) -> MaxEntAlgorithm:
    """The model that ``lower_level`` names, if it can serve in an env with these spaces."""
    if isinstance(lower, str | Path):
        lower = open_model(lower)
    if not isinstance(lower, MaxEntAlgorithm):
        raise ValueError(
            f"lower_level must be a model with a LatentSpacePolicy, a DIAYN, a hierarchy, or the path of one, not {lower!r}. "
            "In the Zoo, train with --algo sac_lsp first, and pass --hyperparams lower_level:\"'PATH'\"."
        )
    if features := special_features(lower):
        raise ValueError(f"lower_level has {' and '.join(features)}, which a level cannot have.")
    if isinstance(getattr(lower, "lower_levels", None), SkillLevel):
        raise ValueError("lower_level chooses among skills, so it has no latent for a further level to set.")
    if not (isinstance(lower, DIAYN) or isinstance(lower.actor, FlowActor | UpperActor)):
        raise ValueError(f"lower_level has a {type(lower.actor).__name__}. Train it with LatentSpacePolicy (--algo sac_lsp).")
    if lower.action_space != action_space:
        raise ValueError(f"lower_level acts in {lower.action_space}, but the env in {action_space}. They must agree.")
    if not is_part_of(lower.observation_space, observation_space):
        raise ValueError(
            f"lower_level observes {lower.observation_space}, which is not a part of {observation_space}. "
            "Keep its entries first and its keys, and append what the new task adds."
        )
    return lower


def blueprints_of(lower: MaxEntAlgorithm) -> list[Blueprint]:
    """Those of all levels in a model, from the lowest up."""
    own = {
        "policy_class": lower.policy_class,
        "spaces": lower._policy_spaces(),
        "policy_kwargs": lower._policy_arguments(),
        "moments": observation_moments(lower._active_normalizer),
        "latent_hold": getattr(lower, "latent_hold", 1),
    }
    if isinstance(lower, DIAYN):
        own["skills_observe"] = without_keys(lower.observation_space, lower.policy.critic_only_keys)
    return [*getattr(lower, "_blueprints", []), own]


def build_levels(blueprints: list[Blueprint], latent_hold: int) -> LevelStack | SkillLevel:
    """Untrained levels, below one that holds its choices for ``latent_hold`` of their decisions."""
    policies = [plan["policy_class"](*plan["spaces"], lambda _: 0.0, **plan["policy_kwargs"]) for plan in blueprints]
    if "skills_observe" in (lowest := blueprints[0]):
        return SkillLevel(policies[0], lowest["skills_observe"], lowest["moments"], latent_hold)
    levels = [Level(policy.actor, plan["moments"]) for policy, plan in zip(policies, blueprints, strict=True)]
    return LevelStack(levels, [*(plan["latent_hold"] for plan in blueprints[1:]), latent_hold])


def copy_weights(lower: MaxEntAlgorithm, levels: LevelStack | SkillLevel) -> None:
    if isinstance(levels, SkillLevel):
        levels.policy.load_state_dict(lower.policy.state_dict())
        return
    below = lower.lower_levels.levels if hasattr(lower, "lower_levels") else []
    for source, level in zip([*below, lower], levels.levels, strict=True):
        level.get_submodule("actor").load_state_dict(source.actor.state_dict())
