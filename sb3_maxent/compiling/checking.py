"""Hold a compiled library to its graph. Compilers have bugs, and an update with wrong gradients would still run."""

import math

import torch as th

from sb3_maxent.compiling.inductor import Library
from sb3_maxent.compiling.tracing import StatelessGraph

# Rounding changes an output by far less than this share of its norm, also in bf16.
LARGEST_ERROR = 0.25
# Some gradients are zero but for rounding. So an output may always be off by this share of the largest one's norm.
NOISE = 1e-3


def check_library(library: Library, graph: StatelessGraph, inputs: list[th.Tensor]) -> None:
    """Run both on copies of the inputs, and raise an error unless they give nearly the same metrics and gradients."""

    def outputs_of(run: Library) -> list[th.Tensor]:
        with th.random.fork_rng(devices=[]):
            return run([tensor.detach().clone() for tensor in inputs])

    found, expected = outputs_of(library), outputs_of(lambda copies: graph.module(*copies))
    # The metrics come first, and are on another scale.
    noise = NOISE * max(float(output.norm()) for output in expected[1:] or expected)
    for ours, theirs in zip(found, expected, strict=True):
        error = (ours - theirs).norm().nan_to_num(math.inf)
        if error > LARGEST_ERROR * theirs.norm() + noise + 1e-6:
            raise RuntimeError("the compiled code computes other values than PyTorch does")
