"""The Zoo's command line: ``--hyperparams`` as people type it, ``--search-space`` and ``--trial-id best``."""

import argparse
import re
import warnings
from collections.abc import Callable
from inspect import Parameter
from typing import Any, get_args, get_origin

from rl_zoo3.utils import StoreDict

from sb3_maxent.zoo.algos import ZOO_ALGOS
from sb3_maxent.zoo.cleaning import known_keys, letters, path_keys
from sb3_maxent.zoo.trials import BEST
from sb3_maxent.zoo.values import DOTTED_THOUSAND

# Python would read 100,000 as the pair (100, 0), 10^6 as 12, and 50.000 as 50.
NOT_PYTHON_NUMBER = re.compile(rf"[-+]?[\d.]+(,[\d.]+)+|[\d.*x ]+\^[-+\d]+|{DOTTED_THOUSAND.pattern}")


def add_search_flags(original: Callable[..., None], action: StoreDict, name: str, value: Any) -> None:
    """
    Add our flags to the parser of the Zoo's ``train``, which is a local variable there.

    This wraps ``StoreDict.__setattr__``: argparse sets an action's ``container`` as it adds the action to a parser.
    """
    original(action, name, value)
    if name == "container" and action.dest == "hyperparams" and (trial_id := value._option_string_actions.get("--trial-id")):
        trial_id.type, trial_id.help = trial_number, f"Train with the values of this trial of the study: a number, or {BEST}"
        about = "With -optimize and an algorithm of sb3_maxent, a YAML file of the parameters to search"
        value.add_argument("--search-space", metavar="FILE", default=argparse.SUPPRESS, help=about)


def trial_number(text: str) -> int | str:
    try:
        return BEST if text.strip().lower() == BEST else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a trial's number nor {BEST}") from None


def store_hyperparams(
    original: Callable[..., None], action: StoreDict, parser: Any, namespace: Any, values: list[str], option: str | None = None
) -> None:
    """Take as text each ``--hyperparams`` value that is not Python, so that ``ent_coef:auto`` needs no inner quotes."""
    # --algo may come later on the command line, so the namespace need not hold it yet.
    algo_parser = argparse.ArgumentParser(add_help=False)
    algo_parser.add_argument("--algo", nargs="?", default=getattr(namespace, "algo", None))
    if action.dest != "hyperparams" or (algo := algo_parser.parse_known_args()[0].algo) not in ZOO_ALGOS:
        return original(action, parser, namespace, values, option)

    def python_or_text(text: str) -> Any:
        try:
            original(action, parser, parsed := argparse.Namespace(), [f"value:{text}"])
        except (NameError, SyntaxError, AttributeError):
            return text
        value = parsed.hyperparams["value"]
        return text if value is all else value  # as in offline_updates:all

    numeric = {letters(key) for key, parameter in known_keys(ZOO_ALGOS[algo]).items() if takes_one_number(parameter)}
    # The Zoo would forget an earlier --hyperparams.
    stored = dict(getattr(namespace, "hyperparams", None) or {})
    for pair in quote_paths(values, path_keys(ZOO_ALGOS[algo])):
        key, _, text = pair.partition(":")
        if key in stored:
            warnings.warn(f"--hyperparams gives {key} twice. The last value, {text}, is used.", stacklevel=1)
        is_text = letters(key) in numeric and NOT_PYTHON_NUMBER.fullmatch(text.strip())
        stored[key] = text if is_text else python_or_text(text)
    namespace.hyperparams = stored


def takes_one_number(parameter: Parameter) -> bool:
    """Whether the annotation admits a lone number, as ``int | None`` does and ``list[int]`` does not."""
    annotation = parameter.annotation
    members = () if get_origin(annotation) in (list, tuple) else get_args(annotation)
    return any(member in (int, float) for member in (annotation, *members))


def quote_paths(words: list[str], keys: list[str]) -> list[str]:
    """Make a Python string of each path, as typed. Evaluated, ``2024/1`` would be a number and ``'C:\\new'`` two lines."""
    pairs: list[tuple[str, str, bool]] = []  # key, text, and whether that is a path
    for word in words:
        if ":" not in word and pairs and pairs[-1][2]:  # the shell split an unquoted path at a space
            key, start, _ = pairs.pop()
            word = f"{key}:{start} {word}"
        key, _, text = word.partition(":")
        pairs.append((key, text, letters(key) in map(letters, keys)))
    return [f"{key}:{repr(unquoted(text)) if is_path else text}" for key, text, is_path in pairs]


def unquoted(text: str) -> str:
    match = re.fullmatch(r"r?(['\"])(.*)\1|[\u2018\u201c](.*)[\u2019\u201d]", text.strip())
    return text if match is None else match[2] or match[3] or ""
