"""Bring hyperparameters, as people type them, to the names and types in the signatures that receive them."""

import re
from collections.abc import Iterable
from inspect import Parameter, signature
from pathlib import Path
from typing import Any, get_args

from rl_zoo3 import exp_manager
from rl_zoo3.utils import get_class_by_name
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.algorithms.base import MaxEntAlgorithm
from sb3_maxent.algorithms.vds import VDS
from sb3_maxent.checks import constructor_parameters
from sb3_maxent.errors import did_you_mean
from sb3_maxent.networks.actors import Actor
from sb3_maxent.zoo.algos import Algorithm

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
}
# The arguments that the Zoo passes itself, and the options that set them.
ZOO_OPTIONS = {"env": "--env", "seed": "--seed", "verbose": "--verbose", "device": "--device", "tensorboard_log": "-tb"}
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NOISE_TYPES = ("normal", "ornstein-uhlenbeck")
REPLAY_BUFFERS = ("HerReplayBuffer",)  # the only one whose bare name the Zoo can evaluate
PYTHON_VALUED = ("net_arch", "_fn", "_class")  # the endings of nested keys whose text, like nn.Tanh, is Python
DIGIT_GROUPS = re.compile(r"[1-9]\d{0,2}([, ']\d{3})+")


def clean_hyperparams(algorithm: Algorithm, *sources: dict[str, Any]) -> dict[str, Any]:
    """
    Merge hyperparameters into what a carefully typed file would hold. Ranges are left to the constructor.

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
    for key, example in {"policy": "MlpPolicy", "n_timesteps": "1e5"}.items():
        if key not in hyperparams:
            raise ValueError(f"The hyperparameters lack {key!r}. Add a line such as `{key}: {example}`.")
    clean_names(hyperparams, algorithm)
    clean_groups(hyperparams, algorithm)
    return hyperparams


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
    if isinstance(rate := hyperparams.get("learning_rate"), str):
        # The Zoo would take any prefix for a linear schedule.
        if not re.fullmatch(r"lin(ear)?_[\d.]+(e-?\d+)?", rate.lower()):
            raise ValueError(f"learning_rate is {rate!r}. Write a number such as 3e-4, or lin_3e-4 for a linear decay.")
        hyperparams["learning_rate"] = rate.lower()


def clean_groups(hyperparams: dict[str, Any], algorithm: Algorithm) -> None:
    """Clean, in place, the dictionaries of arguments that go to the policy, the replay buffer and ``VecNormalize``."""
    policy = policy_class(hyperparams["policy"], algorithm)
    buffer = evaluate("replay_buffer_class", hyperparams.get("replay_buffer_class"))
    if buffer is None and issubclass(algorithm, VDS):
        buffer = HerReplayBuffer
    for key, receiver in {"policy_kwargs": policy, "replay_buffer_kwargs": buffer, "normalize": VecNormalize}.items():
        group = evaluate(key, hyperparams.get(key))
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
        return eval(value, dict(vars(exp_manager)))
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


def letters(name: object) -> str:
    return re.sub(r"[-_\s]", "", str(name)).lower()


def with_known_keys(mapping: dict[str, Any], known: Iterable[str], what: str) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for key, value in mapping.items():
        name = known_name(key, known, what)
        if name in renamed:
            raise ValueError(f"The {what} {name!r} is given twice, once as {key!r}. Remove one.")
        renamed[name] = value
    return renamed


def leaf_types(annotation: Any) -> set[Any]:
    """Flatten an annotation: ``int | list[float]`` gives ``{int, float}``, and a ``Literal`` gives its values."""
    arguments = annotation if isinstance(annotation, list) else get_args(annotation)
    return {leaf for argument in arguments for leaf in leaf_types(argument)} if arguments else {annotation}


def clean_value(value: Any, parameter: Parameter) -> Any:
    """Give a value, and everything nested in it, the type that the parameter's annotation asks for."""
    types = leaf_types(parameter.annotation)
    if Any in types:
        return value
    if type(value) in (list, tuple):
        return type(value)(clean_value(item, parameter) for item in value)
    if isinstance(value, dict) and parameter.name == "net_arch":
        return {str(key).lower(): clean_value(item, parameter) for key, item in value.items()}
    if isinstance(value, str):
        value = parse_text(value.strip(), parameter)
    if isinstance(value, float) and int in types and float not in types:
        if not value.is_integer():
            raise ValueError(f"{parameter.name} is a count, so it cannot be {value}. Write a whole number.")
        return int(value)
    if type(value) is int and float in types and int not in types:
        return float(value)
    return value


def parse_text(text: str, parameter: Parameter) -> Any:
    """Read text as the number, truth value or named value that it stands for."""
    types, word = leaf_types(parameter.annotation), text.lower()
    if word in ("none", "null"):
        return None
    if bool in types and word in BOOLEANS:
        return BOOLEANS[word]
    if int in types and DIGIT_GROUPS.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if types & {int, float}:
        try:
            return int(text) if text.isdecimal() else float(text)
        except ValueError:
            pass
    if types <= {int, float, bool, type(None)}:
        expected = "true or false" if bool in types else "a number, such as 256, 0.99 or 3e-4"
        raise ValueError(f"{parameter.name} is {text!r}. Write {expected}.")
    # Named values, such as "auto" or "episode", are all lower case. Paths and Python text keep their case.
    is_named = isinstance(parameter.default, str) or word in types or parameter.name == "train_freq"
    return word if is_named else text
