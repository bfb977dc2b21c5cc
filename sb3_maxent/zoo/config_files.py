"""Read a Zoo hyperparameter file, whichever editor saved it, and find an environment's entry."""

import json
import re
import runpy
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from sb3_maxent.errors import did_you_mean

# What word processors and web pages put in place of plain characters.
PLAIN_CHARACTERS = str.maketrans("\u00a0\u202f\u2018\u2019\u201c\u201d\u2212\u2013", "  ''\"\"--", "\u200b\ufeff")
CODE_FENCE = re.compile(r"^```\w*", re.MULTILINE)


class HyperparamsLoader(yaml.SafeLoader):
    """Safe YAML that reads ``3e-4`` and ``1e6`` as numbers, and refuses a key given twice."""

    def construct_exponent(self, node: yaml.ScalarNode) -> float:
        number = float(node.value)
        # Nothing says which arguments of an environment or a callback are counts, so 1e4 must do as one.
        return int(number) if number.is_integer() and abs(number) < 2**53 else number

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index] and key.value != "<<":
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
        return node


HyperparamsLoader.add_implicit_resolver("!exponent", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789"))
HyperparamsLoader.add_constructor("!exponent", HyperparamsLoader.construct_exponent)


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and otherwise Windows' western code page."""
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def read_yaml(path: Path) -> Any:
    text = read_text(path).translate(PLAIN_CHARACTERS).expandtabs(4)
    try:
        return yaml.load(CODE_FENCE.sub("", text), HyperparamsLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{path}{line}: {error.problem}. Write each key once, as `key: value`, evenly indented.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ValueError(f"{path} is not a YAML file that can be read: {error}") from None


def read_config(config: str) -> Any:
    """Return the contents of what ``-conf`` names: a YAML file, or a Python file or module with a ``hyperparams`` dict."""
    path = Path(config).expanduser()
    if path.is_file():
        return runpy.run_path(str(path))["hyperparams"] if path.suffix == ".py" else read_yaml(path)
    try:
        return import_module(config).hyperparams
    except (ModuleNotFoundError, TypeError) as error:  # a relative path looks like a relative import
        advice = "Give -conf the path of a YAML file, or leave it out for the defaults."
        raise ValueError(f"There is no file {config}, and no such module can be imported ({error}). {advice}") from None


def read_entry(config: str, names: list[str]) -> tuple[str, dict[str, Any]]:
    """
    Find the first of several entries in a hyperparameter file, in any letter case.

    :param config: What ``-conf`` names
    :param names: The environment's id, then the entries to fall back on
    :return: The entry's name and its hyperparameters
    """
    entries = read_config(config)
    if not isinstance(entries, dict) or not any(isinstance(entry, dict) for entry in entries.values()):
        raise ValueError(f"{config} has no entries. Write a line `{names[0]}:` and indent its hyperparameters below it.")
    by_lower_case = {str(name).strip().lower(): entry for name, entry in entries.items()}
    for name in names:
        entry = entries.get(name) or by_lower_case.get(name.lower())
        if isinstance(entry, dict):
            return name, entry
    raise ValueError(f"{config} has no entry for {names[0]} and no `default` one. {did_you_mean(names[0], map(str, entries))}")
