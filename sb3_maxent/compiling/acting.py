"""Decide, step by step, whether the policy chooses its actions as it is or as compiled code."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import torch as th

from sb3_maxent.compiling import background
from sb3_maxent.compiling.checking import check_library
from sb3_maxent.compiling.inductor import COMPILER_LOCK, compiler_version, load_library, report_failure
from sb3_maxent.compiling.lookups import noting_calls
from sb3_maxent.compiling.snapshot import Snapshot
from sb3_maxent.compiling.timing import announced, has_spare_core, pays_off
from sb3_maxent.compiling.tracing import BoundGraph, flatten, forked_generators, trace_function
from sb3_maxent.networks.optimizers import one_thread

# Acting gains little at each step. By this update, another process has compiled it after the update itself.
UPDATES_BEFORE_COMPILING = 10_000
# A policy that weighs a pool at each step gains several times as much, so a run of that length switches it this much sooner.
RESAMPLED_HASTE = 4
MOST_TRACES = 8
# Only training reads these, and leaving them out halves the time that a check of the snapshot takes.
UNREAD = frozenset({"optimizer", "ent_coef_optimizer", "critic_target", "value_net", "value_net_target", "_arguments"})


class ActingSwitch:
    """Runs a model's acting. What keeps it from being compiled does so for the update too, whose switch says why."""

    def __init__(self) -> None:
        #: Whether the last actions came from compiled code
        self.is_compiled = False
        self._snapshot: Snapshot | None = None
        self._programs: dict[Hashable, BoundGraph] = {}
        #: Whether the snapshot has been checked since anything but the values in tensors may have changed
        self.is_checked = False
        self._traces_left, self._has_begun = MOST_TRACES, False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of the model finds its libraries in the cache."""
        return ActingSwitch, ()

    def run(self, act: Any, arguments: tuple[Any, ...], mode: bool | str, n_updates: int, n_planned: int) -> th.Tensor:
        """
        ``act(*arguments)``, compiled if it should and can be.

        :param act: A dataclass with a ``policy``, whose call gives a tensor, and changes nothing
        :param arguments: Tensors, dictionaries of them, or None
        :param mode: The model's ``compile``
        :param n_updates: The model's updates so far
        :param n_planned: About how many the whole run makes
        """
        self.is_compiled = False
        is_wanted = mode is True or (mode and pays_off(UPDATES_BEFORE_COMPILING, max(n_planned, n_updates)))
        first_update = UPDATES_BEFORE_COMPILING // (RESAMPLED_HASTE if act.policy.is_resampled else 1)
        if is_wanted and 0 < n_updates < first_update and not self._has_begun and mode is not True:
            self._begin_compiling(act, arguments)
        if not is_wanted or n_updates < first_update or not self._traces_left:
            return act(*arguments)
        data: list[th.Tensor] = []
        variant = flatten(arguments, data)
        try:
            snapshot = self._current_snapshot(act, mode is True)
        except Exception as error:
            self._fail(error, mode is True)
            return act(*arguments)
        if variant not in self._programs and snapshot.obstacle is None:
            with announced("Switching to compiled acting."):
                self._compile(variant, act, arguments, data, snapshot)
        if variant in self._programs and (outputs := self._programs[variant](data)):
            self.is_compiled = True
            return outputs[0]
        return act(*arguments)

    def _current_snapshot(self, act: Any, is_forced: bool) -> Snapshot:
        """Programs outlive a change that only replaced tensors."""
        old = self._snapshot
        if old is not None and (self.is_checked or old.is_current(act, is_forced)):
            self.is_checked = True
            return old
        with COMPILER_LOCK:
            self._snapshot = new = Snapshot(act, is_forced, UNREAD)
        is_alike = old is not None and (old.signature, old.obstacle) == (new.signature, new.obstacle)
        kept = self._programs if is_alike else {}
        self._programs = {variant: BoundGraph(bound.graph, bound.library, new.tensors) for variant, bound in kept.items()}
        return new

    def _begin_compiling(self, act: Any, arguments: tuple[Any, ...]) -> None:
        """Hand the graph to another process. Any error will come again at the switch."""
        self._has_begun = True
        with suppress(Exception), COMPILER_LOCK, one_thread():
            if has_spare_core() and Snapshot(act, False, UNREAD).obstacle is None and _has_compiler():
                with th.random.fork_rng(devices=[]):
                    act(*arguments)
                graph = trace_function(act, Snapshot(act, False, UNREAD), arguments)
                background.build_ahead(graph.module, graph.examples)

    def _compile(
        self, variant: Hashable, act: Any, arguments: tuple[Any, ...], data: list[th.Tensor], snapshot: Snapshot
    ) -> None:
        """Add the variant's program, or else give up for good."""
        background.dismiss()
        # A rehearsal. What plain PyTorch refuses is no failure of the compiler.
        with forked_generators(snapshot.device), noting_calls():
            act(*arguments)
        is_on_cpu = snapshot.device.type == "cpu"
        if is_on_cpu and not _has_compiler():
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
                library = load_library(graph.module, graph.examples, "acting")
            # A wrong choice among a few actions is often the right one by chance, so nearly all trials must agree.
            check_library(library, graph, [*snapshot.tensors, *data], n_trials=16, n_needed=14)
        except Exception as error:
            self._fail(error, snapshot.is_forced and is_on_cpu)
            return
        self._programs[variant] = BoundGraph(graph, library, snapshot.tensors)
        self._traces_left -= 1

    def _fail(self, error: Exception, is_forced: bool) -> None:
        report_failure(error, "Acting", is_forced)
        self._traces_left = 0


def _has_compiler() -> bool:
    with suppress(Exception):
        return bool(compiler_version())
    return False
