"""Decide, step by step, whether the policy chooses its actions as it is or as compiled code."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import torch as th

from sb3_maxent.compiling.checking import check_library
from sb3_maxent.compiling.inductor import COMPILER_LOCK, Library, compiler_version, load_library, report_failure
from sb3_maxent.compiling.lookups import noting_calls
from sb3_maxent.compiling.snapshot import Snapshot
from sb3_maxent.compiling.tracing import StatelessGraph, flatten, trace_function
from sb3_maxent.networks.optimizers import one_thread

# Acting gains less than a millisecond a step, so only a run that has made this many updates waits for the compiler.
UPDATES_BEFORE_COMPILING = 2000
MOST_TRACES = 8
# Only training reads these, and leaving them out halves the time that a check of the snapshot takes.
UNREAD = frozenset({"optimizer", "ent_coef_optimizer", "critic_target", "value_net", "value_net_target", "_arguments"})


class ActingSwitch:
    """Runs a model's acting. What keeps it from being compiled does so for the update too, whose switch says why."""

    def __init__(self) -> None:
        #: Whether the last actions came from compiled code
        self.is_compiled = False
        self._snapshot: Snapshot | None = None
        self._programs: dict[Hashable, tuple[StatelessGraph, Library]] = {}
        self._traces_left = MOST_TRACES

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of the model finds its libraries in the cache."""
        return ActingSwitch, ()

    def run(self, act: Any, arguments: tuple[Any, ...], mode: bool | str, n_updates: int, verbose: bool) -> th.Tensor:
        """
        ``act(*arguments)``, compiled if it should and can be.

        :param act: A dataclass whose call gives a tensor, and changes nothing
        :param arguments: Tensors, dictionaries of them, or None
        :param mode: The model's ``compile``
        :param n_updates: The model's updates so far
        :param verbose: Whether to say when something is compiled
        """
        self.is_compiled = False
        if not mode or n_updates < UPDATES_BEFORE_COMPILING or not self._traces_left:
            return act(*arguments)
        data: list[th.Tensor] = []
        variant = flatten(arguments, data)
        try:
            snapshot = self._current_snapshot(act, mode is True)
        except Exception as error:
            self._fail(error, mode is True)
            return act(*arguments)
        if variant not in self._programs and snapshot.obstacle is None:
            self._compile(variant, act, arguments, data, snapshot, verbose)
        if variant in self._programs:
            graph, library = self._programs[variant]
            if outputs := graph.run(library, [*snapshot.tensors, *data]):
                self.is_compiled = True
                return outputs[0]
        return act(*arguments)

    def _current_snapshot(self, act: Any, is_forced: bool) -> Snapshot:
        """Programs outlive a change that only replaced tensors."""
        old = self._snapshot
        if old is not None and old.is_current(act, is_forced):
            return old
        with COMPILER_LOCK:
            self._snapshot = new = Snapshot(act, is_forced, UNREAD)
        if old is None or (old.signature, old.obstacle) != (new.signature, new.obstacle):
            self._programs = {}
        return new

    def _compile(
        self, variant: Hashable, act: Any, arguments: tuple[Any, ...], data: list[th.Tensor], snapshot: Snapshot, verbose: bool
    ) -> None:
        """Add the variant's program, or else give up for good."""
        # A rehearsal. What plain PyTorch refuses is no failure of the compiler.
        with th.random.fork_rng(devices=[]), noting_calls():
            act(*arguments)
        if not _has_compiler():
            self._traces_left = 0
            return
        try:
            # Inductor would share even the smallest loops between threads. Large products are shared all the same.
            with COMPILER_LOCK, one_thread():
                graph = trace_function(act, snapshot, arguments)
                self._snapshot = Snapshot(act, snapshot.is_forced, UNREAD)
                if not snapshot.equals(self._snapshot):
                    self._traces_left = 0
                    return
                library = load_library(graph.module, graph.examples, verbose, "acting")
            # A wrong choice among a few actions is often the right one by chance, so nearly all trials must agree.
            check_library(library, graph, [*snapshot.tensors, *data], n_trials=16, n_needed=14)
        except Exception as error:
            self._fail(error, snapshot.is_forced)
            return
        self._programs[variant] = graph, library
        self._traces_left -= 1

    def _fail(self, error: Exception, is_forced: bool) -> None:
        report_failure(error, "Acting", is_forced)
        self._traces_left = 0


def _has_compiler() -> bool:
    with suppress(Exception):
        return bool(compiler_version())
    return False
