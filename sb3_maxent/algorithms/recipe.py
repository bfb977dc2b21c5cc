"""
The recipe: a value for each setting that the user has left open, which suits the task and the settings that were given.

Nothing here depends on the units of observations or rewards. docs/recipe.md has the table, and the reasons.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.checks import named_arguments
from sb3_maxent.learning.temperature import parse_ent_coef
from sb3_maxent.networks.frames import is_frame_stack
from sb3_maxent.observations import parts, subspaces
from sb3_maxent.spaces import ActionCodec, make_codec

Constructor = TypeVar("Constructor", bound=Callable[..., None])
# By the names of the constructor's arguments. The name "policy_kwargs.a" stands for the key "a" of ``policy_kwargs``.
Values = dict[str, Any]

POLICY = "policy_kwargs."
TIME_LIMIT = "_max_episode_steps"
UPDATES_PER_TRANSITION = 0.5
N_ATOMS = 51
ROUTE_TOLERANCE = 0.1
LARGEST_ACTION_GAIN = 7.0
# Q looks a fifth of an episode ahead (Hansen et al., 2024), but within these numbers of steps.
SHARE_OF_EPISODE = 0.2
NEAREST, FARTHEST = 20, 100


class Task(NamedTuple):
    """
    What the recipe knows before the first step.

    :param horizon: The steps at which an episode is cut short, if the env tells
    :param n_envs: The number of envs
    :param codec: The codec of the actions
    :param n_readings: The size of an observation
    :param has_images: Whether the observations have any
    :param has_stock_policy: Whether the policy's class is one of ours. A user's may build its networks in its own way.
    :param has_stock_update: Whether the update is ours. A subclass's may replace the rewards.
    :param has_drawn_targets: Whether the targets come from the policy's actions, and so are distributions
    :param can_keep_routes: Whether the policy acts by Q, and so can take the modes that are nearly the best
    :param is_normalized: Whether a ``VecNormalize`` standardizes the observations
    """

    horizon: int | None
    n_envs: int
    codec: ActionCodec
    n_readings: int
    has_images: bool
    has_stock_policy: bool
    has_stock_update: bool
    has_drawn_targets: bool
    can_keep_routes: bool
    is_normalized: bool

    @classmethod
    def of(cls, env: VecEnv | None, observations: spaces.Space, actions: spaces.Space, **facts: bool) -> "Task":
        has_images = any(is_image_space(part) or is_frame_stack(part) for part in parts(subspaces(observations)))
        n_envs, n_readings = 1 if env is None else env.num_envs, spaces.flatdim(observations)
        return cls(_time_limit(env), n_envs, make_codec(actions), n_readings, has_images, **facts)

    @property
    def is_discrete(self) -> bool:
        return self.codec.continuous is None


def _time_limit(env: Any) -> int | None:
    """That of Gymnasium's ``TimeLimit``. A simulator's own ``VecEnv`` may answer to every name, or to none."""
    with suppress(AttributeError, NotImplementedError):
        limits = env.get_attr(TIME_LIMIT) if env.has_attr(TIME_LIMIT) else []
        if isinstance(limits, list) and all(isinstance(limit, int | np.integer) for limit in limits):
            return max(map(int, limits), default=None)
    return None


def choose(given: Values, task: Task) -> Values:
    """The recipe's values for the settings that are not among those given."""
    values = _rates(given, task) | _targets(given, task) | _replay(given, task) | _units(given, task) | _networks(given, task)
    # Without steps of its own, a model could not find out that a peak of Q outside the data is false.
    if task.can_keep_routes and not _needs_raw_rewards(given, task) and given.get("offline_updates") != "all":
        values["route_tolerance"] = ROUTE_TOLERANCE
    if not given.keys() & {"train_freq", "gradient_steps"}:
        values |= update_frequency(task.n_envs)
    return {name: value for name, value in values.items() if name not in given}


def update_frequency(n_envs: int) -> Values:
    """The same updates per transition, however many envs there are."""
    per_step = UPDATES_PER_TRANSITION * n_envs
    return {"train_freq": max(round(1 / per_step), 1), "gradient_steps": max(round(per_step), 1)}


def _rates(given: Values, task: Task) -> Values:
    """A deep encoder does not bear the rate of a small network."""
    values: Values = {"learning_starts": 1000, "batch_size": 128, "tau": 0.04, "policy_delay": 2}
    return values if _has_encoder(given, task) else values | {"learning_rate": 0.002}


def _has_encoder(given: Values, task: Task) -> bool:
    return task.has_images or bool(given.get(POLICY + "features_extractor_class"))


def _targets(given: Values, task: Task) -> Values:
    steps_ahead = FARTHEST if task.horizon is None else min(max(SHARE_OF_EPISODE * task.horizon, NEAREST), FARTHEST)
    return {"gamma": round(1 - 1 / steps_ahead, 4), "backup_entropy": "auto"}


def _replay(given: Values, task: Task) -> Values:
    """
    A fixed temperature asks for exp(Q / α) everywhere. But returns of several steps leave out the entropy in between, and
    recent data leaves out the actions that are no longer tried. A dataset's returns would be partly its own policy's.
    """
    if _has_own_data(given) or _needs_raw_rewards(given, task):
        return {}
    return {"n_steps": 3 if task.is_discrete else 2} | ({} if given.get("prioritized_replay") else {"recency": 1.0})


def _units(given: Values, task: Task) -> Values:
    """A fixed temperature is in the units of the rewards, which then stay as they are. Atoms hold values of order one."""
    has_atoms = given.get(POLICY + "n_atoms") is not None or _suits_atoms(given, task)
    if _needs_raw_rewards(given, task):
        return {} if has_atoms else {"reward_scale": 1.0}
    scale = str(given.get("reward_scale", "auto" if has_atoms else "auto_10")).lower()
    if (size := {"auto": 1, "auto_10": 10}.get(scale)) is None:
        return {}
    # α starts as large as one step's share of a return.
    return {"reward_scale": scale, "ent_coef": f"auto_{size / min(task.horizon or FARTHEST, FARTHEST):.2g}"}


def _networks(given: Values, task: Task) -> Values:
    if not task.has_stock_policy:
        return {}
    values: Values = {"net_arch": [128, 128]}
    if not given.get(POLICY + "batch_norm"):
        values["layer_norm"] = True
    if _suits_atoms(given, task):
        values["n_atoms"] = N_ATOMS
    # Among many observations, a critic would be slow to learn what the actions do.
    if task.codec.discrete is None and not _has_encoder(given, task) and (gain := task.n_readings / task.codec.dim / 2) > 1:
        values["action_gain"] = round(min(gain, LARGEST_ACTION_GAIN), 2)
    # An encoder of the user's may need the env's own units.
    if not task.is_normalized and not given.get(POLICY + "features_extractor_class"):
        values["normalize_observations"] = True
    # The lower of two critics makes untried discrete actions look bad.
    if task.is_discrete and "n_target_critics" not in given:
        values["n_critics"] = 1
    return {POLICY + name: value for name, value in values.items()}


def _suits_atoms(given: Values, task: Task) -> bool:
    """
    Categorical critics need a distribution as their target, and returns of order one. Hindsight or a dataset may teach
    returns far beyond those that set the scale. With atoms for each discrete action, an update would take up to twice as long.
    """
    has_other_critics = POLICY + "n_atoms" in given or given.get(POLICY + "n_quantiles") or not task.has_stock_policy
    is_scaled = str(given.get("reward_scale", "auto")).lower() == "auto" and not _needs_raw_rewards(given, task)
    has_known_range = is_scaled and not _has_own_data(given)
    return task.codec.discrete is None and task.has_drawn_targets and has_known_range and not has_other_critics


def _has_own_data(given: Values) -> bool:
    return bool(given.keys() & {"dataset", "replay_buffer_class"} or given.get("replay_buffer_kwargs"))


def _needs_raw_rewards(given: Values, task: Task) -> bool:
    are_learned = [parse_ent_coef(given.get(name, "auto"), name)[1] for name in ("ent_coef", "discrete_ent_coef")]
    return not (all(are_learned) and task.has_stock_update)


def policy_part(values: Values) -> dict[str, Any]:
    """Those that are keys of ``policy_kwargs``."""
    return {name.removeprefix(POLICY): value for name, value in values.items() if name.startswith(POLICY)}


def note_arguments(model: Any, arguments: Values) -> None:
    """Leave the values that a constructor was given in the model's ``_given``. One may equal its default, which is SB3's."""
    given = {name: value for name, value in arguments.items() if value is not None}
    # Here None is a choice too, as in ``n_atoms=None``.
    given |= {POLICY + name: value for name, value in dict(given.get("policy_kwargs", {})).items()}
    vars(model).setdefault("_given", {}).update(given)


def noting_arguments(constructor: Constructor) -> Constructor:
    """The same for all of this constructor's arguments."""
    names = named_arguments(constructor)

    @wraps(constructor)
    def construct(model: Any, *args: Any, **kwargs: Any) -> None:
        note_arguments(model, dict(zip(names, args, strict=False)) | kwargs)
        constructor(model, *args, **kwargs)

    return cast(Constructor, construct)
