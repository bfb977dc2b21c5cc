"""Read names and values as people type and paste them, and refuse a value that can be read in two ways."""

import re
from inspect import Parameter
from pathlib import Path
from typing import Any, get_args

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
DIGIT_GROUPS = re.compile(r"[1-9]\d{0,2}([, ']\d{3})+")
DOTTED_THOUSAND = re.compile(r"[1-9]\d{0,2}\.000")
# Parameters that take a named value, although their default is not one.
WITH_NAMED_VALUES = ("train_freq", "discrete_ent_coef", "offline_updates")

# What word processors and web pages put in place of plain characters.
INVISIBLE = "\u200b\ufeff"
_PLAIN = str.maketrans("\u00a0\u202f\u2212\u2013\u2018\u2019\u201c\u201d", "  --''\"\"", INVISIBLE)
_PYTHON_PARTS = re.compile(
    r"""(?P<string>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
    r"""|\u201c(?P<double>[^\u201c\u201d"]*)[\u201d"]|\u2018(?P<single>[^\u2018']*?)[\u2019'](?!\w)"""
    r"|[^\x00-\x7f]"
)


def plain(text: str) -> str:
    """Put plain characters in place of typographic ones. This suits names and numbers, but would change a path."""
    return text.translate(_PLAIN)


def letters(name: object) -> str:
    """Return a name without its letter case and separators, which do not tell two names apart."""
    return re.sub(r"[-_\s]", "", plain(str(name))).lower()


def plain_python(code: str) -> str:
    """Make Python text plain, except inside its strings."""

    def replace(part: re.Match[str]) -> str:
        if part.lastgroup == "string":
            return part[0]
        return plain(part[0][0]) + part[part.lastgroup] + plain(part[0][-1]) if part.lastgroup else plain(part[0])

    return _PYTHON_PARTS.sub(replace, code)


class DottedThousand(float):
    """A number typed like ``50.000``, which is fifty in English and fifty thousand in German."""

    def __repr__(self) -> str:
        return f"{self:.3f}"


def leaf_types(annotation: Any) -> set[Any]:
    """Flatten an annotation: ``int | list[float]`` gives ``{int, float}``, and a ``Literal`` gives its values."""
    arguments = annotation if isinstance(annotation, list) else get_args(annotation)
    return {leaf for argument in arguments for leaf in leaf_types(argument)} if arguments else {annotation}


def clean_value(value: Any, parameter: Parameter) -> Any:
    """Give a value, and everything nested in it, the type that the parameter's annotation asks for."""
    types = leaf_types(parameter.annotation)
    if Any in types:
        return value
    if type(value) in (list, tuple):
        return type(value)(clean_value(item, parameter) for item in value)
    if isinstance(value, dict) and parameter.name == "net_arch":
        return {str(key).lower(): clean_value(item, parameter) for key, item in value.items()}
    if isinstance(value, str):
        value = parse_text(value.strip(), parameter)
    if isinstance(value, bool) and types & {int, float} and bool not in types:
        raise ValueError(f"{parameter.name} is {str(value).lower()}. Write a number, such as 256, 0.99 or 3e-4.")
    if isinstance(value, float) and int in types and float not in types:
        return as_count(value, parameter.name)
    if (type(value) is int and float in types and int not in types) or (type(value) is DottedThousand and float in types):
        return float(value)
    return value


def as_count(value: float, name: str) -> int:
    refuse_dotted_thousands(value, name)
    if not value.is_integer():
        raise ValueError(f"{name} is a count, so it cannot be {value}. Write a whole number.")
    return int(value)


def parse_text(text: str, parameter: Parameter) -> Any:
    """Read text as the number, truth value or named value that it stands for."""
    types, word = leaf_types(parameter.annotation), plain(text).lower()
    if word in ("none", "null"):
        return None
    if bool in types and word in BOOLEANS:
        return BOOLEANS[word]
    if types & {int, float} and (number := parse_number(word, int in types)) is not None:
        return number
    if types <= {int, float, bool, type(None)}:
        expected = "true or false" if bool in types else "a number, such as 256, 0.99 or 3e-4"
        raise ValueError(f"{parameter.name} is {text!r}. Write {expected}.")
    if Path in types and re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"{parameter.name} is {text!r}, with a control character. Put a path with \\ in single quotes.")
    # Named values, such as "auto" or "episode", are all lower case. Paths and Python text keep their case.
    is_named = isinstance(parameter.default, str) or word in types or parameter.name in WITH_NAMED_VALUES
    return word if is_named else text


def parse_number(text: str, may_have_groups: bool) -> float | None:
    if may_have_groups and DIGIT_GROUPS.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    if DOTTED_THOUSAND.fullmatch(text):
        return DottedThousand(text)
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return None


def refuse_dotted_thousands(value: Any, name: str) -> None:
    """Where no annotation says whether ``50.000`` is a count, as in ``env_kwargs``, it could be either."""
    if isinstance(value, DottedThousand):
        raise ValueError(f"{name} is {value!r}, which may mean {value:.0f} or {1000 * value:.0f}. Write one of these.")
    if type(value) in (dict, list, tuple):
        for key, item in value.items() if type(value) is dict else ((name, item) for item in value):
            refuse_dotted_thousands(item, str(key))
