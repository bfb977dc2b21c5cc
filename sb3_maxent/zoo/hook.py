"""
Import ``sb3_maxent.zoo`` whenever ``rl_zoo3`` is imported, because the Zoo has no plugin mechanism.

This file is installed as the top-level module ``_sb3_maxent_hook``, which ``hook.pth`` runs at every interpreter start.
So it imports nothing that Python has not loaded by then.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

OFF_SWITCH = "SB3_MAXENT_NO_HOOK"


class ZooFinder:
    """An import finder that lets the others find ``rl_zoo3``, and has our names registered once it has run."""

    def find_spec(self, name: str, path: None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "rl_zoo3":
            return None
        for finder in sys.meta_path:
            spec = None if finder is self else finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = RegisteringLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class RegisteringLoader:
    """Stands in for the Zoo's loader until the Zoo has been loaded."""

    def __init__(self, loader: object) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self.loader  # type: ignore[assignment, union-attr]
        self.loader.exec_module(module)  # type: ignore[attr-defined]
        try:
            __import__("sb3_maxent.zoo")
        except Exception as error:
            import warnings

            warnings.warn(
                f"sb3_maxent could not add its algorithms to the RL Zoo ({error!r}). The Zoo's own algorithms still work. "
                f"Run `python -c 'import sb3_maxent.zoo'` to see the cause, or set {OFF_SWITCH}=1 to stop trying.",
                stacklevel=2,
            )


def install() -> None:
    """Start watching for the Zoo, unless switched off. Python may run a ``.pth`` file twice."""
    switched_off = os.environ.get(OFF_SWITCH, "").lower() not in ("", "0", "false")
    if not switched_off and not any(isinstance(finder, ZooFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, ZooFinder())  # type: ignore[arg-type]
