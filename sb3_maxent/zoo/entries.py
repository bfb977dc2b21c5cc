"""Write the hyperparameters of a run as an entry that ``-conf`` reads, for the Zoo's algorithms and ours alike."""

from typing import Any

import yaml
from torch import nn

from sb3_maxent.zoo.yaml_loader import EXPONENT

# The Zoo runs the text of these keys as Python, so they can name classes.
EVALUATED_KEYS = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs")


class EntryDumper(yaml.SafeDumper):
    """Also puts text such as ``1e3`` in quotes, which our loader would otherwise read as a number."""


EntryDumper.add_implicit_resolver("!exponent", EXPONENT, list("-+.0123456789"))


def yaml_entry(env: str, hyperparams: dict[str, Any]) -> str | None:
    """Return the entry's text, or ``None`` if a value, such as a function, cannot be written in YAML."""
    try:
        return yaml.dump({env: {key: plain_value(key, value) for key, value in hyperparams.items()}}, Dumper=EntryDumper)
    except yaml.YAMLError:
        return None


def plain_value(key: str, value: Any) -> Any:
    """Return a value as an entry holds it: as Python text if it has classes in it and the Zoo evaluates its key."""
    return _as_python(value) if key in EVALUATED_KEYS and "!!python/" in yaml.dump(value) else value


def _as_python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_as_python(item)}" for key, item in value.items()) + "}"
    if isinstance(value, type):
        in_nn = getattr(nn, value.__name__, None) is value
        return f"nn.{value.__name__}" if in_nn else f"get_class_by_name('{value.__module__}.{value.__name__}')"
    yaml.safe_dump(value)  # raises unless it is plain data
    return repr(value)
