"""Decide, update by update, whether the Learner runs as it is or as compiled code."""

import warnings
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import torch as th

from sb3_maxent.buffers.selection import Draws, excerpts, gathered, readable
from sb3_maxent.compiling import background
from sb3_maxent.compiling.checking import check_library
from sb3_maxent.compiling.inductor import COMPILER_LOCK, compiler_version, load_library, report_failure
from sb3_maxent.compiling.lookups import noting_calls
from sb3_maxent.compiling.snapshot import Snapshot
from sb3_maxent.compiling.timing import announced, has_spare_core, pays_off
from sb3_maxent.compiling.tracing import (
    BoundGraph,
    Library,
    OutputLayout,
    StatelessGraph,
    as_numbers,
    flatten,
    trace_update,
    without_effect,
)
from sb3_maxent.learning.batch import Scalars
from sb3_maxent.learning.learner import Learner, Phase, Update

# With compile="auto", this many updates run uncompiled. It is a count and not a time, so that one seed gives one result.
UNCOMPILED_UPDATES = 2000
# A setting that changes all the time must not have each update wait for the compiler.
MOST_TRACES_PER_PHASE = 8


class Program:
    """One phase of the update, compiled for one layout of the batches."""

    def __init__(self, graph: StatelessGraph, layout: OutputLayout, library: Library) -> None:
        self.graph, self.layout, self.library = graph, layout, library
        self._bound: BoundGraph | None = None
        self._outputs: list[th.Tensor] = []

    def run(self, snapshot: Snapshot, data: list[th.Tensor], scalars: Scalars) -> Update | None:
        if self._bound is None or self._bound.state is not snapshot.tensors:
            self._bound = BoundGraph(self.graph, self.library, snapshot.tensors)
        if (outputs := self._bound([*data, as_numbers(snapshot, scalars)])) is None:
            return None
        self._outputs = outputs
        return self.layout.read(outputs)

    def leave_gradients(self) -> None:
        """Those of the last run."""
        assert self._bound is not None
        self.layout.leave_gradients(self._bound.state, self._outputs)

    def check(self, snapshot: Snapshot, draws: Draws, scalars: Scalars) -> None:
        """A rate of zero, or targets that hardly move, would hide a wrong step."""
        data: list[th.Tensor] = []
        # Larger than the trace's, since the library must read a buffer of any size.
        flatten(excerpts(draws, n_rows=50, n_envs=3), data)
        numbers = as_numbers(snapshot, scalars._replace(tau=0.3))
        tensors = [*snapshot.tensors, *data, numbers.where(numbers.abs() > 1e-3, 1e-3)]
        check_library(self.library, self.graph, tensors, n_trials=7, n_needed=1)


class CompileSwitch:
    """Runs a model's updates. It keeps the compiled programs, and uses one only while it still describes the Learner."""

    _learner: Learner
    _snapshot: Snapshot

    def __init__(self) -> None:
        #: Whether the last update ran as compiled code
        self.is_compiled = False
        # The programs of the snapshot's signature, and those of all signatures so far.
        self._programs: dict[Hashable, Program] = {}
        self._known: list[tuple[list[Any], dict[Hashable, Program]]] = []
        self._n_traces: Counter[Phase] = Counter()
        self._begun: set[Phase] = set()
        self._has_failed = False
        self._has_given_up = False
        self._said: set[str] = set()
        # The programs whose gradients are not yet in the weights' `grad`, in the order of their last runs.
        self._unread: dict[Program, None] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of the model finds its libraries in the cache."""
        return CompileSwitch, ()

    def start(self, learner: Learner, mode: bool | str, verbose: bool, n_planned: int) -> None:
        """
        Begin updates, during which nothing changes but the values in tensors. Before, anything may have changed.

        :param learner: The Learner
        :param mode: The model's ``compile``
        :param verbose: Whether to say what is compiled, and why not
        :param n_planned: About how many updates the whole run makes
        """
        self._learner, self._mode, self._verbose, self._n_planned = learner, mode, verbose, n_planned
        self._is_checked = False

    def finish(self) -> None:
        """Leave the gradients in ``grad``, before anybody can look."""
        unread, self._unread = list(self._unread), {}
        for program in unread:
            program.leave_gradients()

    def stand_by(self, mode: bool | str, verbose: bool, reason: str) -> None:
        """Take note of a round that the Learner has no part in."""
        self.is_compiled, self._verbose = False, verbose and bool(mode)
        self._explain(reason, is_warning=mode is True)

    def update(self, draws: Draws, scalars: Scalars, phase: Phase, n_done: int) -> Update:
        """The Learner's update, compiled if it should and can be. ``n_done`` counts the updates before this one."""
        self.is_compiled = False
        is_wanted = (
            self._mode == "auto" and not self._has_failed and pays_off(UNCOMPILED_UPDATES, max(self._n_planned, n_done))
        )
        if is_wanted and n_done < UNCOMPILED_UPDATES:
            self._begin_compiling(draws, scalars, phase)
        elif (is_wanted or self._is_forced) and self._can_compile():
            data: list[th.Tensor] = []
            draws = readable(draws)
            variant = phase, flatten(draws, data), th.get_num_threads()
            if (program := self._programs.get(variant)) is None:
                with announced("Switching to the compiled update.", is_certain=self._verbose):
                    program = self._find_program(variant, draws, scalars, phase)
            if program and (update := program.run(self._snapshot, data, scalars)):
                self._unread.pop(program, None)
                self._unread[program], self.is_compiled = None, True
                return update
        self._prepare_learner()
        return self._learner.update(gathered(draws), scalars, phase)

    def _prepare_learner(self) -> None:
        """A compiled update needs none of this."""
        self.finish()
        self._learner.policy.set_training_mode(True)

    @property
    def _is_forced(self) -> bool:
        return self._mode is True

    def _can_compile(self) -> bool:
        if self._has_given_up:
            return False
        if not self._is_checked:
            self._prepare_learner()
            try:
                if not (hasattr(self, "_snapshot") and self._snapshot.is_current(self._learner, self._is_forced)):
                    self._take_snapshot()
            except Exception as error:
                self._fail(error)
                return False
            self._is_checked = True
        if self._snapshot.obstacle is not None:
            self._explain(self._snapshot.obstacle, is_warning=self._is_forced)
        return self._snapshot.obstacle is None

    def _take_snapshot(self) -> None:
        """Programs outlive a change that only replaced tensors, as ``set_parameters`` does, and one that is undone."""
        with COMPILER_LOCK:  # The tracer patches PyTorch's classes while it runs.
            self._snapshot = Snapshot(self._learner, self._is_forced)
        self._programs = next((programs for signature, programs in self._known if signature == self._snapshot.signature), {})

    def _begin_compiling(self, draws: Draws, scalars: Scalars, phase: Phase) -> None:
        """Hand each kind of update to another process as it first comes up. Any error will come again at the switch."""
        if phase in self._begun or "cloning" in phase or not has_spare_core():
            return
        self._begun.add(phase)
        with announced("Tracing the update, to compile it in the background."), suppress(Exception), COMPILER_LOCK:
            self._prepare_learner()
            self._take_snapshot()
            if self._snapshot.obstacle is None and compiler_version():
                self._rehearse(draws, scalars, phase)
                graph, _ = trace_update(self._learner, self._snapshot, readable(draws), scalars, phase)
                background.build_ahead(graph.module, graph.examples)

    def _rehearse(self, draws: Draws, scalars: Scalars, phase: Phase) -> None:
        """Create the optimizers' state and fill caches, so that a trace holds neither."""
        with without_effect(self._snapshot), noting_calls():
            self._learner.update(gathered(draws), scalars, phase)
        self._take_snapshot()

    def _find_program(self, variant: Hashable, draws: Draws, scalars: Scalars, phase: Phase) -> Program | None:
        """Compile the update, or else say why it stays uncompiled. Neither changes a tensor or draws a random number."""
        background.dismiss()
        try:
            if self._snapshot.device.type == "cpu":
                compiler_version()
        except Exception as error:
            self._fail(error)
            return None
        self._prepare_learner()
        self._rehearse(draws, scalars, phase)
        if variant in self._programs or self._snapshot.obstacle is not None:
            return self._programs.get(variant)
        self._n_traces[phase] += 1
        if self._n_traces[phase] > MOST_TRACES_PER_PHASE:
            self._give_up("its networks, settings or batch size keep changing")
            return None
        try:
            program = self._build_program(draws, scalars, phase)
        except Exception as error:
            self._fail(error)
            return None
        if program is not None:
            if not self._programs:
                self._known.append((self._snapshot.signature, self._programs))
            self._programs[variant] = program
        return program

    def _build_program(self, draws: Draws, scalars: Scalars, phase: Phase) -> Program | None:
        with COMPILER_LOCK:
            graph, layout = trace_update(self._learner, self._snapshot, draws, scalars, phase)
            if not self._snapshot.equals(Snapshot(self._learner, self._is_forced)):
                self._give_up("it changes Python state, which a compiled update would not")
                return None
            program = Program(graph, layout, load_library(graph.module, graph.examples))
        # A library that cannot run, or is wrong, must fail here, and not halfway through an update that counts.
        program.check(self._snapshot, draws, scalars)
        return program

    def _fail(self, error: Exception) -> None:
        # Not every update can be captured, and compile=True is the only way to try that.
        is_on_gpu = self._learner.policy.device.type == "cuda"
        report_failure(error, "Training", self._is_forced and not is_on_gpu)
        self._has_failed, self._has_given_up = True, self._has_given_up or is_on_gpu

    def _give_up(self, obstacle: str) -> None:
        self._has_given_up = True
        self._explain(obstacle, is_warning=True)

    def _explain(self, obstacle: str, is_warning: bool) -> None:
        """Say once why the update is not compiled."""
        if obstacle in self._said or not (is_warning or self._verbose):
            return
        self._said.add(obstacle)
        message = f"The update runs uncompiled, because {obstacle}."
        if is_warning:
            warnings.warn(message, stacklevel=2)
        else:
            print(message, flush=True)
