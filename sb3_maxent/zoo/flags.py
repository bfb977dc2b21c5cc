"""The Zoo's ``--hyperparams`` flag, as people type it."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from rl_zoo3.utils import StoreDict

from sb3_maxent.zoo.algos import ZOO_ALGOS
from sb3_maxent.zoo.cleaning import letters, path_keys


def store_hyperparams(
    original: Callable[..., None], action: StoreDict, parser: Any, namespace: Any, values: list[str], option: str | None = None
) -> None:
    """Take as text each ``--hyperparams`` value that is not Python, so that ``ent_coef:auto`` needs no inner quotes."""
    # --algo may come later on the command line, so the namespace need not hold it yet.
    algo_parser = argparse.ArgumentParser(add_help=False)
    algo_parser.add_argument("--algo", nargs="?", default=getattr(namespace, "algo", None))
    if action.dest == "hyperparams" and (algo := algo_parser.parse_known_args()[0].algo) in ZOO_ALGOS:
        values = quote_paths(values, path_keys(ZOO_ALGOS[algo]))
        for index, pair in enumerate(values):
            try:
                original(action, parser, argparse.Namespace(), [pair])
            except (NameError, SyntaxError, AttributeError):
                key, _, text = pair.partition(":")
                values[index] = f"{key}:{text!r}"
    original(action, parser, namespace, values, option)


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
