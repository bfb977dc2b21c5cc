"""Read a Zoo hyperparameter file, whichever editor saved it, and find an environment's entry."""

import runpy
from collections.abc import Collection
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import yaml
from charset_normalizer import from_bytes

from sb3_maxent.errors import did_you_mean
from sb3_maxent.zoo.algos import ZOO_ALGOS, hyperparams_file
from sb3_maxent.zoo.cleaning import known_keys, letters
from sb3_maxent.zoo.yaml_loader import HyperparamsLoader

MAX_BYTES = 1_000_000
UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
# Latin-1 decodes any bytes, so a comment in another code page does no harm.
CODE_PAGES = ["cp1252", "latin_1"]
# On charset-normalizer's scale, text full of symbols stays below this, and UTF-16 mistaken for UTF-8 is at 4.
MAX_MESS = 3


class Config(NamedTuple):
    """What a file holds, and those of its top-level keys that define a YAML anchor."""

    entries: Any
    anchor_holders: Collection[str] = ()


def read_yaml(path: Path) -> Config:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, and a hyperparameter file may have {MAX_BYTES:,}. Is it the right file?")
    readings = from_bytes(path.read_bytes(), cp_isolation=UNICODE + CODE_PAGES, threshold=MAX_MESS, preemptive_behaviour=False)
    # They come best first, as judged for prose. UTF-8 is never valid by chance, so it goes before them all.
    decoded = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if decoded is None:
        raise ValueError(f"{path} is not a text file. Save it as UTF-8.")
    try:
        loader = HyperparamsLoader(str(decoded))
        config = Config(loader.get_single_data(), loader.anchor_holders)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = "" if type(error) is yaml.MarkedYAMLError else " Write each key once, as `key: value`, evenly indented."
        raise ValueError(f"{path}{line}: {error.problem}.{advice}") from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:  # a tag such as !!bool can raise any
        raise ValueError(f"{path} is not a YAML file that can be read: {error}") from None
    if decoded.encoding in CODE_PAGES:
        refuse_guessed_text(path, loader)
    return config


def refuse_guessed_text(path: Path, loader: HyperparamsLoader) -> None:
    """Nothing in a file says which code page it has, so no value may depend on it."""
    for node in loader.extents:
        if isinstance(node, yaml.ScalarNode) and not node.value.isascii():
            where = f"{path}, line {node.start_mark.line + 1}"
            raise ValueError(f"{where}: {node.value!r} may be misread, since the encoding is unknown. Save the file as UTF-8.")


def read_config(config: str) -> Config:
    """Return the contents of what ``-conf`` names: a YAML file, or a Python file or module with a ``hyperparams`` dict."""
    path = Path(config).expanduser()
    if path.is_file() and path.suffix.lower() != ".py":
        return read_yaml(path)
    variables = runpy.run_path(str(path)) if path.is_file() else module_variables(config)
    if "hyperparams" not in variables:
        raise ValueError(f"{config} defines no `hyperparams`. Make that a dictionary with an entry for each environment.")
    return Config(variables["hyperparams"])


def module_variables(name: str) -> dict[str, Any]:
    try:
        return vars(import_module(name))
    except (ModuleNotFoundError, TypeError) as error:  # a relative path looks like a relative import
        advice = "Give -conf the path of a YAML file, or leave it out for the defaults."
        raise ValueError(f"There is no file {name}, and no such module can be imported ({error}). {advice}") from None


def read_entry(config: str, names: list[str]) -> tuple[str, dict[str, Any]]:
    """
    Find the first of several entries in a hyperparameter file, in any letter case and with any separators.

    :param config: What ``-conf`` names
    :param names: The environment's id, then the entries to fall back on
    :return: The entry's name and its hyperparameters
    """
    contents, anchor_holders = read_config(config)
    entries = contents if isinstance(contents, dict) else {}
    entries = {str(name): entry for name, entry in entries.items() if isinstance(entry, dict)}
    if not entries:
        raise ValueError(f"{config} has no entries. Write a line `{names[0]}:` and indent its hyperparameters below it.")
    of_other_envs = [key for key, entry in contents.items() if entry is None and key in gym.registry and key != names[0]]
    check_top_level(config, {str(key) for key in contents}.difference(anchor_holders, of_other_envs), entries)
    check_not_indented(config, names[0], entries)
    for name in names:
        if (key := find_key(config, name, entries)) is not None:
            if name != names[0] and Path(config).parent != hyperparams_file("sql").parent:  # ours have no slips
                refuse_near_miss(config, names[0], name, entries)
            return name, entries[key]
    raise ValueError(f"{config} has no entry for {names[0]} and no `default` one. {did_you_mean(names[0], entries)}")


def check_top_level(config: str, keys: set[str], entries: Collection[str]) -> None:
    """Refuse a hyperparameter that has lost its indentation, and any other line that nothing reads."""
    hyperparameters = {letters(key) for algorithm in set(ZOO_ALGOS.values()) for key in known_keys(algorithm)}
    if unindented := sorted(key for key in keys if letters(key) in hyperparameters):
        raise ValueError(f"{config}: {unindented[0]!r} belongs to no entry. Indent it below the name of an environment.")
    if unread := sorted(keys.difference(entries)):
        raise ValueError(f"{config}: {unread[0]!r} has no hyperparameters below it. Indent them or it, or make it a comment.")


def check_not_indented(config: str, env_id: str, entries: dict[str, dict[str, Any]]) -> None:
    for name, entry in entries.items():
        if env_id not in entries and letters(env_id) in map(letters, entry):
            raise ValueError(f"{config}: {env_id} is inside the entry {name!r}. Remove the indentation before it.")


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
