"""Find an environment's entry in a hyperparameter file, and refuse a file in which a slip hides the right one."""

import runpy
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
from rl_zoo3.exp_manager import ExperimentManager

from sb3_maxent.errors import did_you_mean
from sb3_maxent.zoo.algos import ZOO_ALGOS, hyperparams_file
from sb3_maxent.zoo.cleaning import known_keys
from sb3_maxent.zoo.values import letters
from sb3_maxent.zoo.yaml_files import Document, read_yaml


@dataclass(frozen=True)
class Entry:
    """
    One entry of a hyperparameter file, as it was typed.

    :param algo: The Zoo name that it is read for
    :param name: An environment's id, ``atari`` or ``default``
    :param values: Its hyperparameters
    :param is_bundled: Whether it is from this package's file. A user's own values are never changed.
    """

    algo: str
    name: str
    values: dict[str, Any]
    is_bundled: bool = False


def read_entry(algo: str, env_id: str | None, config: str | None = None) -> Entry:
    """
    Return the entry for an environment, whatever its letter case and separators, or else the one to fall back on.

    :param algo: A name of ``ZOO_ALGOS``
    :param env_id: The environment's id, if it has one
    :param config: What ``-conf`` names; by default, the bundled file
    """
    bundled = str(hyperparams_file(algo))
    config, wanted = config or bundled, env_id or "default"
    entries = read_entries(config, wanted)
    is_atari = env_id in gym.registry and ExperimentManager.is_atari(wanted)
    for name in (wanted, *(["atari"] if is_atari else []), "default"):
        if (key := find_key(config, name, entries)) is not None:
            if name != wanted and Path(config).parent != Path(bundled).parent:  # ours have no slips
                refuse_near_miss(config, wanted, name, entries)
            return Entry(algo, name, entries[key], config == bundled)
    raise ValueError(f"{config} has no entry for {wanted} and no `default` one. {did_you_mean(wanted, entries)}")


def read_entries(config: str, env_id: str) -> dict[str, dict[str, Any]]:
    """Return all entries by their keys. Refuse a line that has lost or gained indentation, and any that nothing reads."""
    contents, anchor_holders = read_config(config)
    contents = {str(key): value for key, value in contents.items()} if isinstance(contents, dict) else {}
    entries = {key: entry for key, entry in contents.items() if isinstance(entry, dict)}
    if not entries:
        raise ValueError(f"{config} has no entries. Write a line `{env_id}:` and indent its hyperparameters below it.")
    of_other_envs = [key for key, entry in contents.items() if entry is None and key in gym.registry and key != env_id]
    keys = set(contents).difference(anchor_holders, of_other_envs)
    hyperparameters = {letters(key) for algorithm in set(ZOO_ALGOS.values()) for key in known_keys(algorithm)}
    if unindented := sorted(key for key in keys if letters(key) in hyperparameters):
        raise ValueError(f"{config}: {unindented[0]!r} belongs to no entry. Indent it below the name of an environment.")
    if unread := sorted(keys.difference(entries)):
        raise ValueError(f"{config}: {unread[0]!r} has no hyperparameters below it. Indent them or it, or make it a comment.")
    for name, entry in entries.items():
        if env_id not in entries and letters(env_id) in map(letters, entry):
            raise ValueError(f"{config}: {env_id} is inside the entry {name!r}. Remove the indentation before it.")
    return entries


def read_config(config: str) -> Document:
    """Return the contents of what ``-conf`` names: a YAML file, or a Python file or module with a ``hyperparams`` dict."""
    path = Path(config).expanduser()
    if path.is_file() and path.suffix.lower() != ".py":
        return read_yaml(path)
    variables = runpy.run_path(str(path)) if path.is_file() else module_variables(config)
    if "hyperparams" not in variables:
        raise ValueError(f"{config} defines no `hyperparams`. Make that a dictionary with an entry for each environment.")
    return Document(variables["hyperparams"])


def module_variables(name: str) -> dict[str, Any]:
    try:
        return vars(import_module(name))
    except (ModuleNotFoundError, TypeError) as error:  # a relative path looks like a relative import
        advice = "Give -conf the path of a YAML file, or leave it out for the defaults."
        raise ValueError(f"There is no file {name}, and no such module can be imported ({error}). {advice}") from None


def find_key(config: str, name: str, entries: Collection[str]) -> str | None:
    """Return the key that spells ``name`` and is not the id of another environment."""
    keys = [key for key in entries if letters(key) == letters(name) and (key == name or key not in gym.registry)]
    if len(keys) > 1:
        raise ValueError(f"{config}: the entry {name!r} is given twice, as {keys[0]!r} and {keys[1]!r}. Remove one.")
    return keys[0] if keys else None


def refuse_near_miss(config: str, env_id: str, fallback: str, entries: Collection[str]) -> None:
    unknown = {letters(key): key for key in entries if key not in gym.registry}
    for nearest in get_close_matches(letters(env_id), unknown, n=1, cutoff=0.85):
        raise ValueError(
            f"{config} has no entry for {env_id}, but one for {unknown[nearest]!r}, which is no known environment. "
            f"Rename that entry if it was meant, or else give {env_id} a copy of {fallback!r}."
        )
