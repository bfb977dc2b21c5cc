"""
Replay a traced graph as a CUDA graph, which launches all its kernels at once.

A capture freezes addresses, Python numbers and whatever runs on the CPU. The traced graph takes rates and noise as inputs,
and this copies all inputs into buffers of its own, so none of that can go stale.
"""

from collections.abc import Callable
from itertools import groupby

import torch as th
from torch import fx

from sb3_maxent.compiling.operators import written_inputs
from sb3_maxent.errors import CompilationError

# Libraries choose their kernels and workspaces in their first calls, which a capture cannot hold.
WARM_UP_RUNS = 3


class CudaGraph:
    """
    A ``Library`` that is captured at its first call. Its outputs last until the next.

    :param module: The graph
    :param examples: Inputs with the layout that all later ones must have
    """

    def __init__(self, module: fx.GraphModule, examples: list[th.Tensor]) -> None:
        if len({example.device for example in examples}) > 1:
            raise CompilationError("it reads tensors on several devices, of which a CUDA graph would follow only one")
        self._module, self._buffers = module, [th.empty_like(example) for example in examples]
        self._replay: Callable[[], None] | None = None

    @th.no_grad()
    def __call__(self, inputs: list[th.Tensor]) -> list[th.Tensor]:
        if self._replay is None:
            self._written = self._find_written(inputs)
            self._replay, self._outputs = capture(lambda: list(self._module(*self._buffers)), inputs[0].device)
        _copy_all(self._buffers, inputs)
        self._replay()
        _copy_all([inputs[index] for index in self._written], [self._buffers[index] for index in self._written])
        return list(self._outputs)

    def _find_written(self, inputs: list[th.Tensor]) -> list[int]:
        _copy_all(self._buffers, inputs)
        before = [(buffer._version, given) for buffer, given in zip(self._buffers, inputs, strict=True)]
        self._module(*self._buffers)
        graph = self._module.graph
        return list(map(graph.find_nodes(op="placeholder").index, written_inputs(graph, self._buffers, before)))


def capture(run: Callable[[], list[th.Tensor]], device: th.device) -> tuple[Callable[[], None], list[th.Tensor]]:
    """Return a function that repeats ``run``, and the tensors into which that writes its results."""
    with th.cuda.device(device):
        stream, graph = th.cuda.Stream(), th.cuda.CUDAGraph()
        stream.wait_stream(th.cuda.current_stream())
        with th.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                run()
        th.cuda.current_stream().wait_stream(stream)
        with th.cuda.graph(graph, stream=stream):
            outputs = run()
    return graph.replay, outputs


def _copy_all(targets: list[th.Tensor], sources: list[th.Tensor]) -> None:
    """One kernel copies all neighbours of one type."""
    for _, pairs in groupby(zip(targets, sources, strict=True), key=lambda pair: pair[0].dtype):
        into, values = zip(*pairs, strict=True)
        th._foreach_copy_(list(into), list(values))
