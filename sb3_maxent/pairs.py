"""The ``KEY:VALUE`` words of a command line. Importing this does not load PyTorch."""

import re
from collections.abc import Callable, Iterable, Sequence

# Python would read 100,000 as the pair (100, 0), 10^6 as 12, and 50.000 as 50.
MISREAD_NUMBER = re.compile(r"[-+]?([1-9]\d{0,2}((,\d{3})+|\.000)|[\d.*x ]+\^[-+\d]+)")


def check_given_once(flag: str, pairs: Iterable[str], same: Callable[[str], str] = str) -> None:
    """Refuse two values for one key. ``same`` maps the spellings of a key to one."""
    values: dict[str, str] = {}
    for key, _, text in (pair.partition(":") for pair in pairs):
        if (first := values.setdefault(same(key), text)) != text:
            raise ValueError(f"{flag} gives {key} twice, as {first} and as {text}. Remove one.")


def check_env_kwargs(flag: str, pairs: Sequence[str]) -> None:
    """Refuse what has two readings. No signature says which types an environment wants."""
    check_given_once(flag, pairs)
    for key, _, text in (pair.partition(":") for pair in pairs):
        if MISREAD_NUMBER.fullmatch(text.strip()):
            raise ValueError(f"{flag} gives {key} as {text}, which has two readings. Write it like 50000, 50.0 or (5, 100).")
        if text.lower() in ("true", "false", "none", "null") and text not in ("True", "False", "None"):
            raise ValueError(f"{flag} gives {key} as {text}. Write True, False or None, or put a text in inner quotes.")
