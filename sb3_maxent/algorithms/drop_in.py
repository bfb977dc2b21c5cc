"""
Code that was written for SB3's SAC overrides, hooks and replaces members that our shortcuts do not call.

Where it has, collecting goes through ``predict`` and training through SB3's own update, to give it the effect it has there.
"""

import math
from types import FunctionType
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.sac.sac import SAC as SB3SAC

from sb3_maxent.algorithms.arguments import special_features
from sb3_maxent.algorithms.parts import HOOKS, Parts, overrides
from sb3_maxent.checks import OWN_PACKAGES, is_replaced
from sb3_maxent.errors import DIVERGENCE_ADVICE, NonFiniteError
from sb3_maxent.evaluations import all_callbacks
from sb3_maxent.networks.actors import Actor, GaussianActor
from sb3_maxent.networks.base_model import module_hooks
from sb3_maxent.networks.critics import Critic

# The arguments that SB3's update does not read, and the values at which that makes no difference.
NEUTRAL_ARGUMENTS = {
    "reward_scale": 1,
    "precision": "float32",
    "prioritized_replay": False,
    "n_target_critics": None,
    "policy_delay": 1,
    "max_grad_norm": None,
    "target_update_interval": 1,
    "backup_entropy": True,
    "random_shift": 0,
    "recency": 0,
}
# Its critics have none of these, and with a shared encoder its two losses would both train that.
FOREIGN_POLICY_KWARGS = (
    "batch_norm",
    "weight_projection",
    "n_atoms",
    "n_quantiles",
    "normalize_actor",
    "share_features_extractor",
)
PART_METHODS = ("_make_learner", "_make_value", "_make_actor_loss", "_make_sources", "_as_batch")


def has_custom_prediction(model: Parts) -> bool:
    """Whether anything between ``model.predict`` and the actor's layers is the user's."""
    if is_replaced(model, "predict") or is_replaced(model.policy, "predict", "_predict", "obs_to_tensor"):
        return True
    return has_custom_call(model.policy) or has_custom_call(model.actor) or has_custom_distribution(model.actor)


def is_closed_loop(model: Parts, callback: BaseCallback) -> bool:
    """Whether the model, its callbacks, its logger and its writers are all of known classes, which change no network."""
    callbacks, writers = all_callbacks(callback, with_lists=True), getattr(model.logger, "output_formats", ())
    has_function = any(isinstance(each, ConvertCallback) and each.callback is not None for each in callbacks)
    return not has_function and all(map(_is_known, [model, *callbacks, model.logger, *writers]))


def is_stock(model: Parts) -> bool:
    """Whether what the model holds now is of known classes too, and is called through our shortcuts."""
    held = filter(None, [model, model.policy, model.replay_buffer, model.action_noise])
    return all(map(_is_known, held)) and not (has_custom_prediction(model) or custom_members(model))


def _is_known(value: Any) -> bool:
    """Its class is of a known package, and none of its methods has been assigned."""
    kind = type(value)
    is_patched = any(isinstance(getattr(kind, name, None), FunctionType) for name in vars(value))
    return kind.__module__.startswith((*OWN_PACKAGES, "rl_zoo3.")) and not is_patched and "Parallel" not in kind.__name__


def custom_members(model: Parts) -> list[str]:
    """Those of the user's changes that SB3's update would call, and the Learner does not."""
    critics = {name: network for name in ("critic", "critic_target") if (network := getattr(model, name, None)) is not None}
    names = [
        f"{name}.forward" for name, critic in critics.items() if has_custom_call(critic) or not isinstance(critic, Critic)
    ]
    if has_custom_distribution(model.actor) or is_replaced(model.actor, "action_log_prob"):
        names.append("actor.action_log_prob (or the action_dist or get_action_dist_params behind it)")
    return names


def has_custom_call(module: Any) -> bool:
    """Whether calling the module runs a ``forward`` or a hook of the user's."""
    return is_replaced(module, "forward") or any(module_hooks(module))


def has_custom_distribution(actor: Any) -> bool:
    """Whether the actor draws its actions in a way of the user's, and not from standard normal noise."""
    return not isinstance(actor, Actor) or getattr(actor, "has_custom_distribution", False)


def beyond_sb3(model: Parts) -> list[str]:
    """What this model does that SB3's update would leave out."""
    algorithm = next(parent for parent in type(model).__mro__ if parent.__module__.startswith("sb3_maxent."))
    is_plain_actor = not isinstance(model.actor, Actor) or isinstance(model.actor, GaussianActor)
    found = {
        algorithm.__name__: algorithm.__name__ != "SAC",
        type(model.actor).__name__: not is_plain_actor,
        "its own Learner parts or hooks": is_replaced(model, *PART_METHODS) or overrides(model, *HOOKS),
        **{name: getattr(model, name) != neutral for name, neutral in NEUTRAL_ARGUMENTS.items()},
        **{name: bool(model.policy_kwargs.get(name)) for name in FOREIGN_POLICY_KWARGS},
        "a dataset": model.owners.replay.has_dataset,
        "VecFrameStack around VecNormalize": model.owners.collector.env_normalizer is not model.get_vec_normalize_env(),
    }
    return [name for name, is_used in found.items() if is_used] + special_features(model)


def needs_sb3s_update(model: Parts) -> bool:
    """Whether the model should and can train as SB3's does. If it should but cannot, it is refused."""
    members = custom_members(model)
    if members and (features := beyond_sb3(model)):
        raise ValueError(
            f"Training would not call your {' or '.join(members)}: only SB3's update would, and that lacks "
            f"{', '.join(features)}. Change or hook the layers instead, or see 'A new algorithm' in docs/architecture.md."
        )
    return bool(members)


def train_as_sb3(model: Parts, gradient_steps: int, batch_size: int) -> None:
    model.target_entropy = float(model.target_entropy)
    SB3SAC.train(model, gradient_steps, batch_size)  # type: ignore[arg-type]
    for name in ("critic_loss", "actor_loss"):
        if not math.isfinite(model.logger.name_to_value[f"train/{name}"]):
            raise NonFiniteError(name, model.num_timesteps, DIVERGENCE_ADVICE)


def check_acting(model: Parts) -> None:
    """Refuse the user's members that collecting would not call."""
    if is_replaced(model, "predict") and not model.owners.controller.collects_with_predict:
        raise ValueError(
            f"{type(model).__name__} does not collect with its own predict, since training chooses the skills or latents. To "
            "limit the actions, put a gymnasium.ActionWrapper around the env, and leave predict as it is."
        )
    if model.policy.is_resampled and has_custom_call(model.actor):
        raise ValueError(
            "Your forward or hook on the actor would have no effect, since the critic takes part in choosing this policy's "
            "actions. Put it on model.policy instead."
        )


def check_callbacks(model: Any, callback: Any) -> None:
    """The Zoo's ``ParallelTrainCallback`` trains a copy of the model that it loads as SB3's ``SAC``."""
    callbacks = all_callbacks(CallbackList(callback) if isinstance(callback, list) else callback)
    if any(parent.__name__ == "ParallelTrainCallback" for each in callbacks for parent in type(each).__mro__):
        rates = [] if model.critic_learning_rate is None else ["critic_learning_rate"]
        if features := beyond_sb3(model) + rates:
            raise ValueError(
                f"ParallelTrainCallback trains with SB3's update, which lacks {', '.join(features)}. Leave it out."
            )
