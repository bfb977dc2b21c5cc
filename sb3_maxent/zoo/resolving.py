"""
Turn an entry and the user's overrides into the hyperparameters of a run. Nothing here reads a file or prints.

Each rule is a function that yields its changes with their reason. The table of them is in docs/zoo.md.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from gymnasium.spaces import Box, Dict, Space
from stable_baselines3.common.preprocessing import is_image_space

from sb3_maxent.masks import MASK_KEY
from sb3_maxent.networks.frames import SMALLEST_SIDE, is_frame_stack
from sb3_maxent.zoo.algos import NEED_DATASET, TUNED_NAMES, ZOO_ALGOS
from sb3_maxent.zoo.cleaning import GROUPS, clean_hyperparams, evaluate, fill_groups, known_keys, split_name
from sb3_maxent.zoo.entries import Entry
from sb3_maxent.zoo.values import letters

DATASET_ADVICE = "Pass --hyperparams dataset:PATH, with an .npz file, a replay buffer's .pkl file, or a Minari folder or id."
# The settings that a model refuses without a dataset, and the values that turn them off.
WITHOUT_DATASET = {"bc_weight": 0.0, "bc_updates": 0, "dataset_share": 0.5}


class Spaces(NamedTuple):
    """Those of the env, with the entry's wrappers."""

    observation: Space
    action: Space


class TrainedModel(NamedTuple):
    """
    The model that ``-i`` continues.

    :param attributes: Those in its zip
    :param normalize: The setting that it was trained with, or ``None`` if nothing tells it
    :param dataset: Where its dataset was
    """

    attributes: dict[str, Any]
    normalize: Any = None
    dataset: str | None = None


@dataclass(frozen=True)
class Overrides:
    """
    All that the user asks for beside the entry. ``values`` beat the trial, which beats the entry.

    :param values: Those of ``--hyperparams``. The name "a.b" is the key "b" of the group "a".
    :param trial: What the trial of ``--trial-id`` drew. Its groups are merged key by key.
    :param pinned: The ``--hyperparams`` that it ran with
    :param n_timesteps: That of ``-n``, if it is positive
    :param env_kwargs: Those of ``--env-kwargs``
    :param model: That of ``-i``
    :param n_envs: The number of envs, if they exist already
    :param wrappers: The keys whose wrapper those envs have, such as ``frame_stack``
    """

    values: dict[str, Any] = field(default_factory=dict)
    trial: dict[str, Any] = field(default_factory=dict)
    pinned: dict[str, Any] = field(default_factory=dict)
    n_timesteps: int = -1
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    model: TrainedModel | None = None
    n_envs: int | None = None
    wrappers: tuple[str, ...] = ()

    def sets(self, *names: str) -> bool:
        """Whether the user has chosen any of these hyperparameters, or keys of a group."""
        return not named_by(self.pinned | self.values).isdisjoint(map(letters, names))


class Change(NamedTuple):
    """A setting that is neither the entry's nor as the user gave it. A value of ``None`` leaves it out."""

    key: str
    value: Any
    reason: str

    def __str__(self) -> str:
        return f"{self.key} {'is left out' if self.value is None else f'becomes {self.value}'}, because {self.reason}."


class Resolution(NamedTuple):
    """Clean hyperparameters in the Zoo's format, and how they differ from the entry with its overrides."""

    hyperparams: dict[str, Any]
    changes: list[Change]


# What a rule yields: new values, and a clause that can follow "because".
Proposals = Iterator[tuple[dict[str, Any], str]]


def resolve(entry: Entry, overrides: Overrides, spaces: Spaces | None = None) -> Resolution:
    """
    Return the hyperparameters of a run, and each change with its reason. What cannot be resolved is refused.

    :param entry: What the file says
    :param overrides: What the user says
    :param spaces: The env's. Without them the result says how to build the env, but is not yet fitted to it.
    """
    asked = _overridden(entry, entry.values, overrides)
    _check_given_once(asked, overrides)
    changes: dict[str, Change] = {}

    def apply(proposals: Proposals, settings: dict[str, Any], beats_user: bool = False) -> dict[str, Any]:
        for values, reason in proposals:
            for name, value in values.items():
                top, _, key = name.partition(".")
                if value != settings.get(name) and (beats_user or not overrides.sets(name)):
                    changes[name] = Change(name, value, reason)
                    settings = settings | fill_groups({top: {key: value}}, settings) if key else settings | {top: value}
                    if value is None:
                        del settings[top]
        return settings

    # The overrides may set single keys of a group that has given way, so they are laid over the entry once more.
    hyperparams = _overridden(entry, apply(_give_way(entry, overrides, asked), entry.values), overrides)
    hyperparams = apply(_keep_existing_envs(entry, overrides, hyperparams), hyperparams)
    if overrides.model is None:
        hyperparams = apply(_keep_normalization(entry, overrides, hyperparams), hyperparams)
    else:
        hyperparams = apply(_follow_model(entry, overrides, overrides.model, hyperparams), hyperparams, beats_user=True)
    if spaces is not None and entry.is_bundled and entry.name == "default":
        hyperparams = apply(_fit_to_spaces(entry, overrides, hyperparams, spaces), hyperparams)
    hyperparams = apply(_replace_env_kwargs(overrides, hyperparams), hyperparams)
    _require_dataset(entry.algo, hyperparams)
    return Resolution(hyperparams, list(changes.values()))


def named_by(values: dict[str, Any]) -> set[str]:
    """Return the ``letters`` of each name that ``--hyperparams`` sets, with a dotted name for each key of a group."""
    groups = {name: evaluate(name, value) for name, value in values.items() if letters(name) in map(letters, GROUPS)}
    return {letters(name) for name in (*values, *(f"{name}.{key}" for name in groups for key in groups[name] or {}))}


def _overridden(entry: Entry, values: dict[str, Any], overrides: Overrides) -> dict[str, Any]:
    """Lay the overrides over the entry's values, and clean the result."""
    algorithm, given = ZOO_ALGOS[entry.algo], overrides.values
    names = {name: split_name(algorithm, name) for name in given}
    whole = {name: given[name] for name, (_, key) in names.items() if not key}
    parts = [{top: {key: given[name]}} for name, (top, key) in names.items() if key]
    length = {"n_timesteps": overrides.n_timesteps} if overrides.n_timesteps > 0 else {}
    hyperparams = clean_hyperparams(algorithm, length, values, overrides.pinned, whole)
    if not (overrides.trial or overrides.pinned or parts):
        return hyperparams
    explicit = {top: hyperparams.get(top) for top, key in names.values() if not key}
    for layer in (overrides.pinned, overrides.trial, explicit, *parts):
        hyperparams |= fill_groups(layer, hyperparams)
    return clean_hyperparams(algorithm, hyperparams)


def _check_given_once(asked: dict[str, Any], overrides: Overrides) -> None:
    """``-n`` and ``--env-kwargs`` would beat the keys of the same meaning."""
    flags = {"n_timesteps": ("-n", max(overrides.n_timesteps, 0)), "env_kwargs": ("--env-kwargs", overrides.env_kwargs)}
    for key, (flag, value) in flags.items():
        if value and overrides.sets(key) and asked.get(key) != value:
            raise ValueError(f"{key} is given twice, by {flag} and by --hyperparams. Remove one.")


def _require_dataset(algo: str, hyperparams: dict[str, Any]) -> None:
    """Refuse a name that is meant for logged data if it has none. Where the class can do without, None is a choice."""
    if algo in NEED_DATASET and hyperparams.get("dataset") is None:
        if getattr(ZOO_ALGOS[algo], "needs_dataset", False):
            raise ValueError(f"{algo} needs a dataset. {DATASET_ADVICE}")
        if "dataset" not in hyperparams:
            raise ValueError(
                f"{algo} needs a dataset, or it is plain SAC. {DATASET_ADVICE} For that baseline, pass dataset:None."
            )


def _give_way(entry: Entry, overrides: Overrides, asked: dict[str, Any]) -> Proposals:
    """Values that are only tuning must not forbid or distort the user's settings, or a model that trains on."""
    if not (entry.is_bundled and entry.algo in TUNED_NAMES):
        return
    if overrides.sets("callback") and "ParallelTrainCallback" in str(asked.get("callback")):
        yield {"recipe": False}, "ParallelTrainCallback trains with SB3's update, which lacks the recipe's parts"
    if overrides.model is not None:
        yield dict.fromkeys(["reward_scale", "ent_coef"]), "the model keeps the units of its values"
        n_envs = overrides.model.attributes.get("n_envs", 1)
        if entry.values.get("recipe") and n_envs > 1 and "episode" not in str(asked.get("train_freq")):
            yield {"n_envs": n_envs}, "the model's gradient_steps are meant for that many"


def _keep_normalization(entry: Entry, overrides: Overrides, hyperparams: dict[str, Any]) -> Proposals:
    """A user who replaces ``policy_kwargs`` means other networks, and not other units for their inputs."""
    key, own, chosen = "normalize_observations", _policy_kwargs(entry.values), _policy_kwargs(hyperparams)
    if not (entry.is_bundled and key in own):
        return
    is_open = entry.name == "default" or ZOO_ALGOS[entry.algo] is ZOO_ALGOS["sql"]
    if is_open and overrides.sets("policy_kwargs.features_extractor_class"):
        yield {f"policy_kwargs.{key}": False}, "your features extractor may need the env's own units"
    elif key not in chosen:
        yield {f"policy_kwargs.{key}": own[key]}, "the entry has it, and your policy_kwargs do not name it"


def _policy_kwargs(settings: dict[str, Any]) -> dict[str, Any]:
    return evaluate("policy_kwargs", settings.get("policy_kwargs")) or {}


def _keep_existing_envs(entry: Entry, overrides: Overrides, hyperparams: dict[str, Any]) -> Proposals:
    """Envs that exist can be neither multiplied nor stripped of their wrappers."""
    yield dict.fromkeys(overrides.wrappers), "the env has that wrapper already"
    n_envs, planned = overrides.n_envs, entry.values.get("n_envs", 1)
    if n_envs is None or n_envs == planned:
        return
    yield {"n_envs": n_envs}, "that many exist already"
    steps, updates = hyperparams.get("train_freq", 1), hyperparams.get("gradient_steps", 1)
    is_open = "train_freq" in known_keys(ZOO_ALGOS[entry.algo]) and not overrides.sets("train_freq", "gradient_steps")
    follows_recipe = hyperparams.get("recipe") and not hyperparams.keys() & {"train_freq", "gradient_steps"}
    if is_open and not follows_recipe and isinstance(steps, int) and updates > 0:
        ratio = Fraction(updates * n_envs, steps * planned)
        yield {"train_freq": ratio.denominator, "gradient_steps": ratio.numerator}, "the updates per transition stay the same"


def _replace_env_kwargs(overrides: Overrides, hyperparams: dict[str, Any]) -> Proposals:
    if overrides.env_kwargs and "env_kwargs" in hyperparams:
        dropped = ", ".join(key for key in hyperparams["env_kwargs"] if key not in overrides.env_kwargs)
        loss = f", so the env does not get {dropped}" if dropped else ""
        yield {"env_kwargs": overrides.env_kwargs}, f"--env-kwargs replaces all of the entry's{loss}"


def _follow_model(entry: Entry, overrides: Overrides, model: TrainedModel, hyperparams: dict[str, Any]) -> Proposals:
    """With ``-i``, the model sees what it has learned to see and keeps its dataset, but repeats no offline updates."""
    yield {"recipe": None}, "the model keeps the settings that it was built with"
    is_chosen = overrides.sets("normalize") or (not entry.is_bundled and "normalize" in hyperparams)
    if is_chosen and model.normalize is not None:
        _check_normalization(hyperparams.get("normalize") or False, model.normalize)
    if model.normalize or (model.normalize is False and not is_chosen):
        yield {"normalize": model.normalize or None}, "the model was trained so"
    switches = {"offline_updates": 0} | (WITHOUT_DATASET if hyperparams.get("dataset", "") is None else {})
    for key, off in switches.items():
        if key not in hyperparams and model.attributes.get(key, off) != off:
            yield {key: off}, "the model has made its own" if key == "offline_updates" else "there is no dataset"
    if "dataset" not in hyperparams:
        yield {"dataset": model.dataset}, "the model learned from it"


def _check_normalization(chosen: Any, trained_with: Any) -> None:
    """The Zoo takes a run's statistics whatever ``normalize`` says, and the weights fit no other observations."""
    if (trained_with and not chosen) or _normalizes_observations(chosen) != _normalizes_observations(trained_with):
        raise ValueError(
            f"normalize is {chosen}, but the model was trained with {trained_with}, which -i cannot change. "
            "Leave normalize out, and the model keeps its own."
        )


def _normalizes_observations(normalize: Any) -> bool:
    kwargs = evaluate("normalize", normalize)
    return bool(kwargs.get("norm_obs", True) if isinstance(kwargs, dict) else kwargs)


def _fit_to_spaces(entry: Entry, overrides: Overrides, hyperparams: dict[str, Any], spaces: Spaces) -> Proposals:
    """A default entry serves any observations and actions."""
    space, normalize = spaces.observation, hyperparams.get("normalize")
    has_pixels = _suits_cnn(space) and not (overrides.sets("normalize") and _normalizes_observations(normalize))
    encoder = "MultiInput" if isinstance(space, Dict) else "Cnn" if has_pixels else "Mlp"
    if (policy := str(hyperparams["policy"]).replace("Mlp", encoder)) in ZOO_ALGOS[entry.algo].policy_aliases:
        yield {"policy": policy}, "that fits the observations"
    parts = space.spaces if isinstance(space, Dict) else {"": space}
    keys = [key for key, part in parts.items() if isinstance(part, Box) and not _suits_cnn(part) and key != MASK_KEY]
    if normalize and len(keys) < len(parts) and overrides.model is None:
        kwargs = {} if normalize is True else evaluate("normalize", normalize)
        kept = {"norm_obs_keys": keys} if keys else {"norm_obs": False}
        yield {"normalize": kwargs | kept}, "images, masks and discrete observations stay as they are"


def _suits_cnn(space: Space) -> bool:
    # The channels are the shortest axis, wherever they are.
    return is_frame_stack(space) or (is_image_space(space) and sorted(space.shape or ())[1] >= SMALLEST_SIDE)
