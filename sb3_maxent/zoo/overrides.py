"""Lay a trial's values and those of ``--hyperparams`` over an entry. The name "a.b" is the key "b" of the group "a"."""

from typing import Any

from sb3_maxent.zoo.algos import Algorithm
from sb3_maxent.zoo.cleaning import clean_hyperparams, evaluate, known_keys, known_name, letters

GROUPS = ("policy_kwargs", "replay_buffer_kwargs")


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


def override(
    algorithm: Algorithm, sources: list[dict[str, Any]], trial: list[dict[str, Any]], overrides: dict[str, Any]
) -> dict[str, Any]:
    """
    Return clean hyperparameters. ``overrides`` beat the trial, which beats the sources.

    :param algorithm: The class that will receive them
    :param sources: Hyperparameters in the Zoo's format. Later ones replace whole values of earlier ones.
    :param trial: The values of a trial, if there is one. Their groups are merged key by key.
    :param overrides: What ``--hyperparams`` gives
    """
    names = {name: split_name(algorithm, name) for name in overrides}
    whole = {name: overrides[name] for name, (_, key) in names.items() if not key}
    parts = [{top: {key: overrides[name]}} for name, (top, key) in names.items() if key]
    hyperparams = clean_hyperparams(algorithm, *sources, whole)
    if not (trial or parts):
        return hyperparams
    explicit = {top: hyperparams.get(top) for top, key in names.values() if not key}
    for layer in (*trial, explicit, *parts):
        hyperparams |= fill_groups(layer, hyperparams)
    return clean_hyperparams(algorithm, hyperparams)


def named_by(overrides: dict[str, Any]) -> set[str]:
    """Return the ``letters`` of each name that ``--hyperparams`` sets, with a dotted name for each key of a group."""
    groups = {name: evaluate(name, value) for name, value in overrides.items() if letters(name) in map(letters, GROUPS)}
    return {letters(name) for name in (*overrides, *(f"{name}.{key}" for name in groups for key in groups[name] or {}))}
