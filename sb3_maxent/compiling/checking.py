"""Hold a compiled library to its graph. Compilers have bugs, and a wrong update would still run."""

import math
from copy import deepcopy
from typing import Any

import torch as th
from torch import fx

from sb3_maxent.compiling.tracing import Library, StatelessGraph, forked_generators
from sb3_maxent.errors import CompilationError

EPSILON = th.finfo(th.float32).eps
# A result may always be off by this share of its norm, and a weight or a moment by this share of its step.
TOLERANCE = 1e-4
# Fused loops skip some of the roundings to bf16, which keeps only 8 bits.
BF16_TOLERANCE = 1e-2
# A metric or an action can be near zero by chance, and may always be off by this much.
NEGLIGIBLE = 1e-5
# Some results, such as a gradient that is zero but for rounding, are more sensitive. They may be off by this many times
# what it changes to disturb the result of each operator by about an epsilon.
SENSITIVITY_FACTOR = 10
# These pick an entry, which their backward pass finds again by its exact value.
EXTREMES = [getattr(th.ops.aten, name) for name in ("amax", "amin", "max", "min", "median")]


def check_library(library: Library, graph: StatelessGraph, tensors: list[th.Tensor], n_trials: int, n_needed: int) -> None:
    """
    Raise an error unless the library gives the graph's outputs, and changes the inputs as the graph does.

    Rounding can also tip a ReLU, a minimum or the sign of one of Adam's steps. That is chance, while a bug stays. So the
    trials follow the graph through several calls, and each result has to agree only in some.

    :param library: What was compiled from the graph
    :param graph: The graph
    :param tensors: Those of the snapshot and the data. They stay as they are, and so does the generator.
    :param n_trials: The most calls to compare
    :param n_needed: In how many of them each result must agree
    """
    tensors, errors, trials = _copies(tensors), [], []
    tolerance = BF16_TOLERANCE if "bfloat16" in graph.module.code else TOLERANCE
    with forked_generators(tensors[0].device):
        for _ in range(n_trials):
            # The first call gives the optimizers moments, and moves the networks away from their targets.
            graph.module(*graph.inputs(tensors))
            trials.append(_Trial(graph.module, _copies(graph.inputs(tensors)), tolerance))
            errors.append(trials[-1].error_of(library))
            if (th.stack(errors) <= 1).sum(0).min() >= n_needed:
                return
        sensitivity = th.stack([trial.error_of(_Disturbed(graph.module)) for trial in trials]).median(0).values
    if (th.stack(errors).kthvalue(n_needed, 0).values > 1 + SENSITIVITY_FACTOR * sensitivity.nan_to_num(posinf=0)).any():
        raise CompilationError("the compiled code computes other values than PyTorch does")


def _copies(tensors: list[th.Tensor]) -> list[th.Tensor]:
    """Unlike clones, these keep any layout."""
    return deepcopy([tensor.detach() for tensor in tensors])


class _Trial:
    """What the graph makes of one set of inputs."""

    def __init__(self, module: fx.GraphModule, inputs: list[th.Tensor], tolerance: float) -> None:
        self._inputs, self._generator_state = inputs, th.get_rng_state()
        self._expected = self._results(lambda copies: module(*copies))
        outputs, new_inputs = self._expected[: -len(inputs)], self._expected[-len(inputs) :]
        steps = outputs + [new - old.cpu().double() for new, old in zip(new_inputs, inputs, strict=True)]
        pairs = zip(steps, self._expected, strict=True)
        self._allowed = th.tensor([tolerance * _norm(step) + EPSILON * _norm(new) + 1e-30 for step, new in pairs])
        self._allowed[: self._n_entries] += NEGLIGIBLE

    def error_of(self, run: Library) -> th.Tensor:
        """For each result, in units of what is always allowed. Where the run has diverged, there is nothing to compare."""
        pairs = zip(self._results(run), self._expected, strict=True)
        errors = th.stack([(found - expected)[expected.isfinite()].norm() for found, expected in pairs])
        return (errors / self._allowed).nan_to_num(math.inf, math.inf)

    def _results(self, run: Library) -> list[th.Tensor]:
        """The outputs, then the inputs after the call. Each metric or action in the first output counts alone."""
        th.set_rng_state(self._generator_state)
        inputs = _copies(self._inputs)
        first, *others = run(list(inputs))  # A library empties the list.
        self._n_entries = first.numel()
        return [result.to("cpu", th.float64, copy=True) for result in (*first.flatten(), *others, *inputs)]


def _norm(tensor: th.Tensor) -> float:
    return float(tensor[tensor.isfinite()].norm())


class _Disturbed(fx.Interpreter):
    """Runs a graph as if each operator rounded in another way."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self._generator = th.Generator().manual_seed(int(th.randint(2**31, ())))

    def __call__(self, inputs: list[th.Tensor]) -> list[th.Tensor]:
        return self.run(*inputs)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        result = super().call_function(target, args, kwargs)
        is_new = hasattr(target, "_schema") and not any(value.alias_info for value in target._schema.returns)
        rounds = is_new and target.overloadpacket not in EXTREMES
        for part in (result if isinstance(result, tuple | list) else [result]) if rounds else []:
            if isinstance(part, th.Tensor) and part.is_floating_point():
                # No whole number is left or crossed: it may be an index, or the edge of a function's domain.
                room, noise = (part - part.round()).abs() / 2, th.randn(part.shape, generator=self._generator).to(part.device)
                part += (EPSILON * part * noise).clamp(-room, room).nan_to_num()
        return result
