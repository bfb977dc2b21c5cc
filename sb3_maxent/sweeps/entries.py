"""Write the hyperparameters of a run as an entry that ``-conf`` reads, for the Zoo's algorithms and ours alike."""

from typing import Any

import yaml
from torch import nn

# The Zoo runs the text of these keys as Python, so they can name classes.
EVALUATED_KEYS = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs")


def yaml_entry(env: str, hyperparams: dict[str, Any]) -> str | None:
    """Return the entry's text, or ``None`` if a value, such as a function, cannot be written in YAML."""
    try:
        entry = {key: _as_python(value) if _needs_python(key, value) else value for key, value in hyperparams.items()}
        return yaml.safe_dump({env: entry})
    except yaml.YAMLError:
        return None


def _needs_python(key: str, value: Any) -> bool:
    return key in EVALUATED_KEYS and "!!python/" in yaml.dump(value)


def _as_python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_as_python(item)}" for key, item in value.items()) + "}"
    if isinstance(value, type):
        in_nn = getattr(nn, value.__name__, None) is value
        return f"nn.{value.__name__}" if in_nn else f"get_class_by_name('{value.__module__}.{value.__name__}')"
    yaml.safe_dump(value)  # raises unless it is plain data
    return repr(value)
