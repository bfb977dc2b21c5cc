"""A graph also freezes the methods and global variables that the traced code looked up. This finds where they are kept."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import itemgetter
from types import CodeType, FunctionType, ModuleType
from typing import Any

# The methods through which a Learner, a part and a network are entered.
ENTRIES = ("update", "__call__", "forward")
# Py_TPFLAGS_IMMUTABLETYPE
IMMUTABLE = 1 << 8
# The code that has run inside `noting_calls`. None stands for any code.
_has_run: set[CodeType | None] = set()


@contextmanager
def noting_calls() -> Iterator[None]:
    """Inside, the functions that run are noted. A profiler of the user's is not displaced for that."""
    if sys.getprofile() is not None:
        _has_run.add(None)
        yield
        return
    sys.setprofile(lambda frame, *_: _has_run.add(frame.f_code))
    try:
        yield
    finally:
        sys.setprofile(None)


class Lookups:
    """
    All that code may look up in classes and modules, judged by the names that it mentions.

    :param roots: The classes and functions that the traced objects consist of
    :param skips_idle_code: Whether to leave out what only functions mention that never ran inside ``noting_calls``

    :ivar found: Each name, and its value
    """

    def __init__(self, roots: Iterable[Any], skips_idle_code: bool = False) -> None:
        self._follows_all = not skips_idle_code or None in _has_run
        self.found: list[tuple[str, Any]] = []
        self._classes: dict[type, Mapping[str, Any]] = {}
        self._read: dict[int, tuple[Mapping[str, Any], list[str]]] = {}
        self._attributes, pending = set(ENTRIES), list(dict.fromkeys(roots))
        self._packages = {package_of(root) for root in pending} - {"torch", *sys.stdlib_module_names}
        while pending:
            for value in pending:  # The list grows on the way.
                pending += self._follow(value)
            pending = [value for namespace in self._classes.values() for value in self._add(namespace, self._attributes)]
        self._getters = [(itemgetter(*names), namespace) for namespace, names in self._read.values() if names]
        self._state = self._read_state()

    def are_current(self) -> bool:
        """Whether each name still has its value."""
        try:
            return self._read_state() == self._state
        except (KeyError, ValueError, RuntimeError):  # A name is gone, or has another array, which has no truth value.
            return False

    def _read_state(self) -> tuple[list[Any], list[int]]:
        """A new entry of a class may override an inherited one."""
        return [get(namespace) for get, namespace in self._getters], list(map(len, self._classes.values()))

    def _follow(self, value: Any) -> list[Any]:
        """Other libraries are followed only into a layer's ``forward``, or the search would have no end."""
        if isinstance(value, type) and package_of(value) in (*self._packages, "torch"):
            self._classes |= {
                base: vars(base) for base in value.__mro__ if base not in self._classes and not base.__flags__ & IMMUTABLE
            }
        found = []
        for function in functions_in(value):
            is_followed = package_of(function) in self._packages or function.__name__ == "forward"
            if is_followed and (self._follows_all or function.__code__ in _has_run):
                names = _names(function.__code__)
                self._attributes |= names
                found += self._add_globals(function.__globals__, names, ())
        return found

    def _add_globals(self, namespace: Mapping[str, Any], names: set[str], outer: tuple[Any, ...]) -> list[Any]:
        """Also those of the modules that the names lead to, as in ``th.nn.functional.relu``."""
        found = self._add(namespace, names)
        for value in (namespace[name] for name in sorted(names & namespace.keys())):
            if isinstance(value, ModuleType) and value not in outer:
                found += self._add_globals(vars(value), names, (*outer, value))
        return found

    def _add(self, namespace: Mapping[str, Any], names: set[str]) -> list[Any]:
        """Return the values that were not known yet."""
        _, known = self._read.setdefault(id(namespace), (namespace, []))
        new = sorted(names.intersection(namespace).difference(known))
        known += new
        self.found += [(name, namespace[name]) for name in new]
        return [namespace[name] for name in new]


def functions_in(value: Any) -> Iterator[FunctionType]:
    """A function, and those behind decorators and properties."""
    if isinstance(value, FunctionType):
        yield value
    if isinstance(value, FunctionType | property | staticmethod | classmethod):
        yield from functions_in(value.fget if isinstance(value, property) else getattr(value, "__wrapped__", None))


def package_of(code: Any) -> str:
    """A function's globals name its real module, also if ``functools.wraps`` has given it another's."""
    module = code.__globals__.get("__name__") if isinstance(code, FunctionType) else code.__module__
    return (module or "").partition(".")[0]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*[_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)])
