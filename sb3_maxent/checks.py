"""Checks of arguments and of a command line's ``KEY:VALUE`` words. Each raises a ``ValueError`` that says what is allowed."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from inspect import Parameter, signature
from numbers import Real
from typing import Any

from sb3_maxent.errors import did_you_mean

# The largest value of each argument that sets a size. Far above real use, they stop a slip before it fills the memory.
LIMITS = {
    **dict.fromkeys(("n_critics", "n_members", "n_couplings", "n_octaves", "The number of layers in net_arch"), 256),
    "n_lstm_layers": 16,
    "n_quantiles": 256,
    **dict.fromkeys(("n_components", "n_particles", "lstm_hidden_size", "n_windows", "n_action_samples"), 4096),
    **dict.fromkeys(("n_atoms", "n_steps", "n_skills", "n_value_samples", "window_length", "burn_in"), 10_000),
    **dict.fromkeys(("A layer size in net_arch", "n_candidates", "population_size"), 100_000),
    **dict.fromkeys(("batch_size", "n_samples"), 2**20),
}
# Python would read 100,000 as the pair (100, 0), 10^6 as 12, and 50.000 as 50.
MISREAD_NUMBER = re.compile(r"[-+]?([1-9]\d{0,2}((,\d{3})+|\.000)|[\d.*x ]+\^[-+\d]+)")
# The packages whose classes and methods are not the user's.
OWN_PACKAGES = ("sb3_maxent.", "stable_baselines3.")


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]") -> float:
    """Return ``value`` if it is a finite number in the interval, whose ``ends`` are written like ``"(]"``."""
    number = _as_float(value)
    if math.isfinite(number) and (low < number < high or (number, ends[0]) == (low, "[") or (number, ends[1]) == (high, "]")):
        return number
    interval = f"{ends[0] if math.isfinite(low) else '('}{low:g}, {high:g}{ends[1] if math.isfinite(high) else ')'}"
    raise ValueError(f"{name} must be a number in {interval}, not {value!r}.")


def check_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return ``value`` as an ``int`` if it is a whole number in the range. ``1e6`` counts as whole. ``LIMITS`` apply too."""
    number = _as_float(value)
    if number > LIMITS.get(name, math.inf):
        high = min(high, LIMITS[name])
    if number.is_integer() and low <= number <= high:
        return int(number)
    bounds = f"from {low} to {high}" if math.isfinite(high) else f"of at least {low}"
    raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}.")


def check_seed(seed: Any) -> int:
    """Return the seed if NumPy's global generator can take it."""
    return check_count("seed", seed, low=0, high=2**32 - 1)


def auto_number(text: str) -> float:
    """The number in a setting such as ``"auto_10"``. A plain ``"auto"`` stands for 1."""
    return 1.0 if text == "auto" else float(text.removeprefix("auto_"))


def check_rate(name: str, rate: Any) -> None:
    """Refuse a learning rate that is negative, or a schedule that starts so."""
    check_number(name, float(rate(1)) if callable(rate) else rate, 0)


def _as_float(value: Any) -> float:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def check_flag(name: str, value: Any) -> bool:
    """Return ``value`` if it is true or false. The text ``"False"`` would otherwise count as true."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def flag_or_auto(name: str, value: Any) -> bool | str:
    """Return ``"auto"``, or ``value`` if it is true or false."""
    return "auto" if str(value).lower() == "auto" else check_flag(f"{name}, unless 'auto',", value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return the choice that ``value`` names, in any letter case."""
    for choice in choices:
        if str(value).lower() == choice.lower():
            return choice
    raise ValueError(f"{name} cannot be {value!r}. {did_you_mean(str(value), choices)}")


def check_known(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse any of the ``given`` argument names that ``owner`` does not know."""
    for name in given:
        if name not in known:
            raise ValueError(f"{owner} has no argument {name!r}. {did_you_mean(name, known)}")


def named_arguments(*functions: Callable[..., Any]) -> list[str]:
    """The arguments that can be passed by name to any of the functions or methods."""
    parameters = [parameter for function in functions for parameter in signature(function).parameters.values()]
    by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return list(dict.fromkeys(item.name for item in parameters if item.kind in by_name and item.name != "self"))


def inherited_arguments(cls: type, base: type) -> list[str]:
    """The named arguments of the constructors of ``cls`` and its parents, as far as they are subclasses of ``base``."""
    constructors = [vars(parent).get("__init__") for parent in cls.__mro__ if issubclass(parent, base)]
    return named_arguments(*filter(None, constructors))


def constructor_parameters(cls: type) -> dict[str, Parameter]:
    """Return the parameters of a constructor, with those that it hands to its parents as ``**kwargs``."""
    found: dict[str, Parameter] = {}
    for parent in cls.__mro__[:-1]:
        if "__init__" in vars(parent):
            _self, *own = signature(vars(parent)["__init__"]).parameters.values()
            found = {p.name: p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
            if not any(p.kind is p.VAR_KEYWORD for p in own):
                break
    return found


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


def is_replaced(owner: Any, *names: str) -> bool:
    """Whether any of these methods is the user's, by a subclass or by assignment."""
    for name in names:
        method = getattr(type(owner), name, None)
        # A function's globals name its real module, also if `functools.wraps` has given it another's.
        if name in vars(owner) or (
            method and not getattr(method, "__globals__", {}).get("__name__", "").startswith(OWN_PACKAGES)
        ):
            return True
    return False
