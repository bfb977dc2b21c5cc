"""Decide, update by update, whether the Learner runs as it is or as compiled code."""

import warnings
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch as th

from sb3_maxent.compiling.inductor import COMPILER_LOCK, Library, compiler_version, load_library
from sb3_maxent.compiling.snapshot import Snapshot
from sb3_maxent.compiling.tracing import Trace, flatten, trace_update, without_effect
from sb3_maxent.errors import CompilationError
from sb3_maxent.learning.batch import Scalars
from sb3_maxent.learning.learner import Batches, Learner, Phase, Update

# With compile="auto", this many updates run uncompiled. It is a count and not a time, so that one seed gives one result.
UNCOMPILED_UPDATES = 2000
# A setting that changes all the time must not have each update wait for the compiler.
MOST_TRACES_PER_PHASE = 8
COMPILER_ADVICE = (
    "Compiled updates are up to several times faster. They need a C++ compiler: install g++ (on Debian or Ubuntu, "
    "`apt install g++`; on macOS, `xcode-select --install`), or name one in the environment variable CXX. "
    "To train without one and without this message, pass compile=False."
)


class Program(NamedTuple):
    """One phase of the update, compiled for one layout of the batches."""

    trace: Trace
    library: Library


class CompileSwitch:
    """Runs a model's updates. It keeps the compiled programs, and uses one only while it still describes the Learner."""

    def __init__(self) -> None:
        #: Whether the last update ran as compiled code
        self.is_compiled = False
        self._learner: Learner | None = None
        self._snapshot: Snapshot | None = None
        # The programs of the snapshot's signature, and those of all signatures so far.
        self._programs: dict[Hashable, Program] = {}
        self._known: list[tuple[list[Any], dict[Hashable, Program]]] = []
        self._n_traces: Counter[Phase] = Counter()
        self._has_failed = False
        self._lasting_obstacle: str | None = None
        self._said: set[str] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of the model finds its libraries in the cache."""
        return CompileSwitch, ()

    def update(
        self, learner: Learner, batches: Batches, scalars: Scalars, phase: Phase, mode: bool | str, n_done: int, verbose: bool
    ) -> Update:
        """
        ``learner.update(batches, scalars, phase)``, compiled if it should and can be.

        :param mode: The model's ``compile``
        :param n_done: The number of updates before this one
        :param verbose: Whether to say what is compiled, and why not
        """
        self.is_compiled = False
        is_due = mode is True or (mode == "auto" and n_done >= UNCOMPILED_UPDATES and not self._has_failed)
        if is_due and self._can_compile(learner, mode is True, verbose):
            data: list[th.Tensor] = []
            variant = phase, flatten(batches, data), th.get_num_threads()
            if variant not in self._programs:
                self._add_program(variant, learner, batches, scalars, phase, mode is True, verbose)
            if program := self._programs.get(variant):
                assert self._snapshot is not None
                self.is_compiled = True
                return program.trace.finish(
                    self._snapshot, program.library(program.trace.inputs(self._snapshot, data, scalars))
                )
        return learner.update(batches, scalars, phase)

    def _can_compile(self, learner: Learner, is_forced: bool, verbose: bool) -> bool:
        obstacle = self._lasting_obstacle
        if obstacle is None:
            # No code of the user's runs between the updates of one round, which share their Learner.
            if self._snapshot is None or not (learner is self._learner or self._snapshot.is_current(learner, is_forced)):
                self._take_snapshot(learner, is_forced)
            assert self._snapshot is not None
            self._learner, obstacle = learner, self._snapshot.obstacle
        if obstacle is not None:
            self._explain(obstacle, is_warning=is_forced, verbose=verbose)
        return obstacle is None

    def _take_snapshot(self, learner: Learner, is_forced: bool) -> Snapshot:
        """Programs outlive a change that only replaced tensors, as ``set_parameters`` does, and one that is undone."""
        snapshot = self._snapshot = Snapshot(learner, is_forced)
        self._programs = next((programs for signature, programs in self._known if signature == snapshot.signature), {})
        return snapshot

    def _add_program(
        self,
        variant: Hashable,
        learner: Learner,
        batches: Batches,
        scalars: Scalars,
        phase: Phase,
        is_forced: bool,
        verbose: bool,
    ) -> None:
        """Compile the update, or else say why it stays uncompiled. Either way the model is left as it was."""
        assert self._snapshot is not None
        if self._n_traces[phase] == MOST_TRACES_PER_PHASE:
            return self._give_up("its networks, settings or batch size keep changing")
        try:
            compiler_version()
        except Exception as error:
            return self._fail("no C++ compiler was found", error, is_forced)
        # A rehearsal creates the optimizers' state and fills caches, so that the trace holds neither.
        with without_effect(self._snapshot):
            learner.update(batches, scalars, phase)
        snapshot = self._take_snapshot(learner, is_forced)
        self._n_traces[phase] += 1
        try:
            with COMPILER_LOCK:
                trace = trace_update(learner, snapshot, batches, scalars, phase)
                if not snapshot.is_current(learner, is_forced):
                    return self._give_up("it changes Python state, which a compiled update would not")
                program = Program(trace, load_library(trace.graph, trace.examples, verbose))
        except Exception as error:
            return self._fail(f"compiling failed ({type(error).__name__}: {_first_line(error)})", error, is_forced)
        if not self._programs:
            self._known.append((snapshot.signature, self._programs))
        self._programs[variant] = program
        return None

    def _fail(self, reason: str, error: Exception, is_forced: bool) -> None:
        if is_forced:
            raise CompilationError(f"compile=True, but {reason}. {COMPILER_ADVICE}") from error
        self._has_failed = True
        warnings.warn(f"Training goes on uncompiled, because {reason}. {COMPILER_ADVICE}", stacklevel=2)

    def _give_up(self, obstacle: str) -> None:
        self._lasting_obstacle = obstacle
        self._explain(obstacle, is_warning=True, verbose=True)

    def _explain(self, obstacle: str, is_warning: bool, verbose: bool) -> None:
        """Say once why the update is not compiled."""
        if obstacle in self._said or not (is_warning or verbose):
            return
        self._said.add(obstacle)
        message = f"The update runs uncompiled, because {obstacle}."
        if is_warning:
            warnings.warn(message, stacklevel=2)
        else:
            print(message, flush=True)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
