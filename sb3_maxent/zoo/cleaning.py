"""Bring hyperparameters, as people type them, to the names and types in the signatures that receive them."""

import os
import re
from collections.abc import Iterable
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

from rl_zoo3 import exp_manager
from rl_zoo3.utils import get_class_by_name, linear_schedule
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.vds import VDS
from sb3_maxent.buffers import HindsightReplayBuffer
from sb3_maxent.checks import check_count, constructor_parameters
from sb3_maxent.errors import did_you_mean
from sb3_maxent.networks.actors import Actor
from sb3_maxent.zoo.algos import Algorithm
from sb3_maxent.zoo.values import clean_value, leaf_types, letters, plain, plain_python, refuse_dotted_thousands

# The keys that the Zoo consumes, and their types.
ZOO_KEYS: dict[str, Any] = {
    "n_timesteps": int,
    "n_envs": int,
    "frame_stack": int | None,
    "normalize": bool | dict | str,
    **dict.fromkeys(["env_kwargs", "monitor_kwargs", "env_wrapper", "vec_env_wrapper", "callback"], Any),
}
# Those that it turns into an argument, which not every algorithm has.
ZOO_KEYS_BY_ARGUMENT: dict[str, dict[str, Any]] = {
    "action_noise": {"noise_type": str | None, "noise_std": float},
    "learning_rate": {"learning_rate": float | str},  # text becomes a schedule
    "critic_learning_rate": {"critic_learning_rate": float | str | None},
}
LOWEST_COUNTS = {"n_timesteps": 0, "n_envs": 1, "frame_stack": 1}
# The arguments that the Zoo passes itself, and the options that set them.
ZOO_OPTIONS = {"env": "--env", "seed": "--seed", "verbose": "--verbose", "device": "--device", "tensorboard_log": "-tb"}
NOISE_TYPES = ("normal", "ornstein-uhlenbeck")
REPLAY_BUFFERS = ("HerReplayBuffer",)  # the only one whose bare name the Zoo can evaluate
RATES = ("learning_rate", "critic_learning_rate")
GROUPS = ("policy_kwargs", "replay_buffer_kwargs")  # the name "a.b" is the key "b" of the group "a"
EVALUATED_KEYS = (*GROUPS, "replay_buffer_class")  # the arguments whose text the Zoo runs as Python
PYTHON_VALUED = ("net_arch", "_fn", "_class")  # the endings of nested keys whose text, like nn.Tanh, is Python
PYTHON_GROUPS = (*GROUPS, "normalize", "monitor_kwargs")  # their text is Python too


def clean_hyperparams(algorithm: Algorithm, *sources: dict[str, Any]) -> dict[str, Any]:
    """
    Merge hyperparameters into what a carefully typed file would hold. The constructor checks its own ranges.

    :param algorithm: The class that will receive them
    :param sources: Hyperparameters in the Zoo's format; later ones override earlier ones
    """
    known = known_keys(algorithm)
    merged = {key: value for source in sources for key, value in with_known_keys(source, known, "hyperparameter").items()}
    if key := next((key for key in merged if key in ZOO_OPTIONS), None):
        raise ValueError(f"The Zoo sets {key!r} itself. Remove it from the hyperparameters and use {ZOO_OPTIONS[key]}.")
    hyperparams = {key: clean_value(value, known[key]) for key, value in merged.items()}
    # The Zoo cannot take an empty value for the keys that it reads.
    for key in (*ZOO_KEYS, *ZOO_KEYS_BY_ARGUMENT["action_noise"], "policy", "replay_buffer_class"):
        if hyperparams.get(key) is None:
            hyperparams.pop(key, None)
    check_zoo_keys(hyperparams)
    clean_names(hyperparams, algorithm)
    clean_schedules(hyperparams)
    clean_dataset(hyperparams)
    clean_groups(hyperparams, algorithm)
    refuse_dotted_thousands(hyperparams, "hyperparams")
    return hyperparams


def check_zoo_keys(hyperparams: dict[str, Any]) -> None:
    """Check what the Zoo consumes, and no constructor sees."""
    required = {"policy": "MlpPolicy", "n_timesteps": "1e5"}
    if hyperparams.keys() & {"noise_type", "noise_std"}:
        required |= {"noise_type": "normal", "noise_std": "0.1"}
        if hyperparams.get("action_noise") is not None:
            raise ValueError("noise_type and noise_std would replace action_noise. Remove it or them.")
    for key, example in required.items():
        if key not in hyperparams:
            raise ValueError(f"The hyperparameters lack {key!r}. Add a line such as `{key}: {example}`.")
    for key, low in LOWEST_COUNTS.items():
        check_count(key, hyperparams.get(key, low), low)


def known_keys(algorithm: Algorithm) -> dict[str, Parameter]:
    """Return the keys that an entry may have: the constructor's arguments and the Zoo's own."""
    parameters = constructor_parameters(algorithm)
    known = {name: parameters[name] for name in algorithm.argument_names()}
    annotations = ZOO_KEYS | {key: value for name in known for key, value in ZOO_KEYS_BY_ARGUMENT.get(name, {}).items()}
    return known | {key: Parameter(key, Parameter.KEYWORD_ONLY, annotation=value) for key, value in annotations.items()}


def path_keys(algorithm: Algorithm) -> list[str]:
    """Return the keys whose value is the path of a file."""
    return [key for key, parameter in known_keys(algorithm).items() if Path in leaf_types(parameter.annotation)]


def clean_names(hyperparams: dict[str, Any], algorithm: Algorithm) -> None:
    """Correct, in place, the names that the Zoo or SB3 looks up."""
    for key, names in {
        "policy": algorithm.policy_aliases,
        "noise_type": NOISE_TYPES,
        "replay_buffer_class": REPLAY_BUFFERS,
    }.items():
        value = hyperparams.get(key)
        if isinstance(value, str) and not {".", "("} & set(value):  # not an import path or an expression
            hyperparams[key] = known_name(value, names, key)


def clean_schedules(hyperparams: dict[str, Any]) -> None:
    """Check, and correct in place, each rate that is text. The Zoo would take any prefix for a linear schedule."""
    for key in RATES:
        if isinstance(rate := hyperparams.get(key), str):
            hyperparams[key] = plain(rate).lower()
            if not re.fullmatch(r"lin(ear)?_(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", hyperparams[key]):
                raise ValueError(f"{key} is {rate!r}. Write a number such as 3e-4, or lin_3e-4 for a linear decay.")


def schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
    """Return the Zoo's schedule for each clean rate that is a text such as ``lin_3e-4``."""
    return {key: linear_schedule(rate.partition("_")[2]) for key in RATES if isinstance(rate := hyperparams.get(key), str)}


def clean_dataset(hyperparams: dict[str, Any]) -> None:
    """Make the dataset text, in place. A run saves its hyperparameters as YAML, and finds its data again by them."""
    dataset = hyperparams.get("dataset")
    if isinstance(dataset, os.PathLike):
        hyperparams["dataset"] = os.fspath(dataset)
    elif dataset == "":
        raise ValueError("dataset is empty. Write its path or Minari id right after the colon.")
    elif not isinstance(dataset, str | None):
        raise ValueError(
            f"dataset must be one path or Minari id in the Zoo, not of type {type(dataset).__name__}. Put a name that looks "
            "like a number or a date in quotes, and write data that is in memory to a file with save_dataset."
        )


def clean_groups(hyperparams: dict[str, Any], algorithm: Algorithm) -> None:
    """Clean, in place, the dictionaries of arguments that go to the policy, the replay buffer and ``VecNormalize``."""
    hyperparams |= {key: plain_python(text) for key in PYTHON_GROUPS if isinstance(text := hyperparams.get(key), str)}
    policy = policy_class(hyperparams["policy"], algorithm)
    buffer = evaluate("replay_buffer_class", hyperparams.get("replay_buffer_class"))
    if buffer in (None, HerReplayBuffer) and issubclass(algorithm, VDS):
        buffer = HindsightReplayBuffer
    for key, receiver in {"policy_kwargs": policy, "replay_buffer_kwargs": buffer, "normalize": VecNormalize}.items():
        group = evaluate(key, hyperparams.get(key))
        if key == "normalize" and hyperparams.get(key) == {}:
            hyperparams[key] = True  # the Zoo would normalize in training, but not in enjoy
        if group and not isinstance(group, dict) and (key != "normalize" or isinstance(hyperparams[key], (str, list))):
            raise ValueError(f"{key} is {hyperparams[key]!r}. Write a dictionary, as `dict(key=value)` or as indented keys.")
        if isinstance(group, dict) and isinstance(receiver, type):
            has_actor = receiver is policy and issubclass(algorithm, MaxEntAlgorithm)
            known = (actor_parameters(Actor) if has_actor else {}) | constructor_parameters(receiver)
            cleaned = {
                name: clean_value(evaluate(name, value) if name.endswith(PYTHON_VALUED) else value, known[name])
                for name, value in with_known_keys(group, known, f"{key} key").items()
            }
            # Python text stays text if it can: the Zoo saves it as YAML, which cannot hold every object.
            if repr(cleaned) != repr(group):
                hyperparams[key] = cleaned


def policy_class(policy: Any, algorithm: Algorithm) -> Any:
    """Return the class for a policy's name, its import path or the class itself."""
    if not isinstance(policy, str):
        return policy
    try:
        return algorithm.policy_aliases.get(policy) or get_class_by_name(policy)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        advice = did_you_mean(policy, algorithm.policy_aliases)
        raise ValueError(f"The policy {policy!r} cannot be imported ({error}). {advice}") from error


def evaluate(key: str, value: Any) -> Any:
    """Evaluate a value written as Python text, such as ``"dict(net_arch=[64, 64])"``, in the scope that the Zoo uses."""
    if not isinstance(value, str):
        return value
    try:
        return eval(plain_python(value), dict(vars(exp_manager)))
    except (SyntaxError, NameError, AttributeError, TypeError) as error:
        raise ValueError(
            f"{key} is {value!r}, which Python cannot evaluate ({error}). Check its spelling and brackets."
        ) from None


def actor_parameters(actor: type[Any]) -> dict[str, Parameter]:
    """Return the parameters of ``build`` in an actor and its subclasses, one of which gets a policy's other arguments."""
    _self, *own = signature(actor.build).parameters.values()
    inherited = [parameter for subclass in actor.__subclasses__() for parameter in actor_parameters(subclass).values()]
    return {parameter.name: parameter for parameter in (*inherited, *own)}


def known_name(name: object, known: Iterable[str], what: str) -> str:
    """Return the known name that differs from ``name`` only in letter case and separators."""
    by_letters = {letters(candidate): candidate for candidate in known}
    if letters(name) not in by_letters:
        raise ValueError(f"Unknown {what} {name!r}. {did_you_mean(str(name), known)}")
    return by_letters[letters(name)]


def with_known_keys(mapping: dict[str, Any], known: Iterable[str], what: str) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for key, value in mapping.items():
        name = known_name(key, known, what)
        if name in renamed:
            raise ValueError(f"The {what} {name!r} is given twice, once as {key!r}. Remove one.")
        renamed[name] = value
    return renamed


def fill_groups(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """Return ``new``, with the keys of ``old`` kept in the nested dictionaries, which the Zoo would replace as a whole."""
    filled = dict(new)
    for group in new.keys() & GROUPS:
        before, changes = (evaluate(group, source.get(group)) or {} for source in (old, new))
        filled[group] = {key: value for key, value in before.items() if letters(key) not in map(letters, changes)} | changes
    return filled


def split_name(algorithm: Algorithm, name: str) -> tuple[str, str]:
    """Return the hyperparameter that a name sets, in its right spelling, and the key inside it or else an empty text."""
    top, has_dot, key = name.partition(".")
    top = known_name(top, known_keys(algorithm), "hyperparameter")
    if has_dot and not (key and top in GROUPS):
        raise ValueError(
            f"{name!r} cannot be set. A dot names one key of {' or '.join(GROUPS)}, as in policy_kwargs.net_arch."
        )
    return top, key
