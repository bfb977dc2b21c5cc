"""Find what really differs between runs' settings, and say it in few words and digits."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from sb3_maxent.saving.run_folder import Settings, differing_keys

MOST_NAMED = 3  # settings in a label, unless it takes more to tell the labels apart
FEWEST_DIGITS, MOST_DIGITS = 3, 12  # beyond the latter, a difference is the noise of floating point
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
DECIMAL = re.compile(r"(?<![\d.])\d+\.\d+(e-\d+)?(?![\d.])")
CLASS_PATH = re.compile(r"(?<![\w./])([a-z_]\w*\.)+(?=[A-Z])")


def flattened(settings: Settings) -> Settings:
    """
    Return settings in one spelling, with a key such as ``policy_kwargs.net_arch`` for each nested one.

    So ``"dict(a=1e-3, b=2)"`` equals ``{"b": 2.0, "a": 0.001}``, and a flag that is ``None`` equals one that is missing.
    """
    given = {key: value for key, value in settings.items() if value is not None or not key.startswith("--")}
    return dict(_leaves("", given))


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, str) and value.lstrip().startswith(("dict(", "{")):
        with suppress(SyntaxError, ValueError, RecursionError):
            value = _described(ast.parse(value.strip(), mode="eval").body)
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _leaves(f"{path}.{key}" if path else str(key), member)
    else:
        yield path, _plain(value)


def _described(node: ast.expr) -> Any:
    """Read the Python that the Zoo would evaluate, without running it. What is no literal stays text."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {keyword.arg or f"**{index}": _described(keyword.value) for index, keyword in enumerate(node.keywords)}
    if isinstance(node, ast.Dict) and all(node.keys):
        return {str(_described(key)): _described(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ast.unparse(node)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str) and NUMBER.fullmatch(value) and not value.isdecimal():  # YAML reads 1e-3 as text
        value = float(value)
    return float(f"{value:.{MOST_DIGITS}g}") if isinstance(value, float) else value


def differences(variants: Sequence[Settings]) -> list[Settings]:
    """Return of each variant the settings on which they disagree. The Zoo's flags come after the hyperparameters."""
    keys = sorted(differing_keys(variants), key=lambda key: key.startswith("--"))
    return [{key: variant.get(key, "default") for key in keys} for variant in variants]


def abbreviated(variants: Sequence[Settings]) -> list[dict[str, str]]:
    """Return the settings as text, with each key and value as short as it can be and still differ from the others."""
    keys = list(dict.fromkeys(chain(*variants)))
    endings = [key.rpartition(".")[2] for key in keys]
    names = {key: ending if endings.count(ending) == 1 else key for key, ending in zip(keys, endings, strict=True)}
    texts = {key: _short_values([variant[key] for variant in variants if key in variant]) for key in keys}
    return [{names[key]: texts[key][repr(value)] for key, value in variant.items()} for variant in variants]


def _short_values(values: list[Any]) -> dict[str, str]:
    """Map the ``repr`` of each value to its text. Equal values, such as 2 and 2.0, get the same."""
    firsts = {repr(value): values[values.index(value)] for value in values}
    for digits in range(FEWEST_DIGITS, MOST_DIGITS + 1):
        texts = {key: _shortened(str(value), digits) for key, value in firsts.items()}
        if len(set(texts.values())) == len(set(map(repr, firsts.values()))):
            return texts
    return {key: repr(value) for key, value in firsts.items()}


def _shortened(text: str, digits: int) -> str:
    """Numbers are rounded inside text too, as in ``lin_0.0007312345``, and a class loses its module."""
    return CLASS_PATH.sub("", DECIMAL.sub(lambda match: _rounded(float(match[0]), digits), text))


def _rounded(number: float, digits: int) -> str:
    if 0.9 < number < 1:  # what matters of a discount is its distance from 1
        digits += math.floor(-math.log10(1 - number)) - 1
    whole_digits = len(f"{number:.0f}")
    return f"{number:.0f}" if whole_digits >= digits else repr(float(f"{number:.{digits}g}"))


def describe(variants: Sequence[Settings]) -> list[str]:
    """Return a text such as ``gamma=0.99, tau=0.0123`` for each variant. Two are equal only if their variants are."""
    all_texts = abbreviated(variants)
    keys = list(dict.fromkeys(chain(*all_texts)))

    def n_distinct(named: list[str]) -> int:
        return len({_description(texts, named) for texts in all_texts})

    named: list[str] = []
    while (rest := [key for key in keys if key not in named]) and (
        len(named) < MOST_NAMED or n_distinct(named) < n_distinct(keys)
    ):
        named.append(max(rest, key=lambda key: n_distinct([*named, key])))
    return [_description(texts, named) for texts in all_texts]


def _description(texts: dict[str, str], named: list[str]) -> str:
    shown = [f"{key}={text}" for key, text in texts.items() if key in named or len(texts) <= MOST_NAMED]
    return ", ".join(shown + ([f"+{len(texts) - len(shown)} more"] if len(shown) < len(texts) else []))
