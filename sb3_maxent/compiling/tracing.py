"""Trace the Learner's own code, with its backward passes, optimizer steps and target updates, into one graph."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch as th
from torch import fx
from torch.overrides import TorchFunctionMode

from sb3_maxent.buffers.selection import Draws, Selection, excerpts, gathered
from sb3_maxent.compiling import operators, products
from sb3_maxent.compiling.ranges import guard_ranges, operator_of, traced_one_hot
from sb3_maxent.compiling.snapshot import Snapshot
from sb3_maxent.learning.batch import Scalars
from sb3_maxent.learning.learner import Learner, Phase, Update

# Takes a graph's inputs, and returns its outputs.
Library = Callable[[list[th.Tensor]], list[th.Tensor]]

aten = th.ops.aten
# Random operators that need nothing but a shape: some are given it, some copy a tensor's, and some fill an empty tensor.
DRAWS = (aten.randn, aten.rand, aten.randint, aten.randperm, aten.randn_like, aten.rand_like, th.ops.sb3_maxent.dropout_mask)
FILLS = (aten.bernoulli_, aten.exponential_, aten.normal_, aten.uniform_)
EMPTY = (aten.empty, aten.empty_like, aten.new_empty)


class StatelessGraph(NamedTuple):
    """
    A graph that holds no tensor and draws no noise. It changes its inputs in place.

    :param module: From the inputs to the stacked metrics, the Bellman errors if there are any, and the gradients
    :param examples: Empty tensors with the layout of its inputs. Unlike the real ones, they never share memory.
    :param positions: Which of the tensors of the snapshot, the batches and the numbers, in that order, it takes
    :param extras: Each gives one further input: a constant, or noise
    :param is_guarded: Whether a last output says if the inputs were valid. If they were not, it has changed nothing.
    """

    module: fx.GraphModule
    examples: list[th.Tensor]
    positions: list[int]
    extras: list[Callable[[], th.Tensor]]
    is_guarded: bool

    def inputs(self, tensors: list[th.Tensor]) -> list[th.Tensor]:
        """The inputs for one run. The noise is drawn here, in the order in which plain PyTorch would draw it."""
        return [*map(tensors.__getitem__, self.positions), *[extra() for extra in self.extras]]


class BoundGraph:
    """
    A graph's library, with the tensors of a snapshot already in their places.

    :param graph: The graph
    :param library: What was compiled from it
    :param state: The snapshot's tensors
    """

    def __init__(self, graph: StatelessGraph, library: Library, state: list[th.Tensor]) -> None:
        self.graph, self.library, self.state = graph, library, state
        self._fixed = [state[position] for position in graph.positions if position < len(state)]
        self._positions = [position - len(state) for position in graph.positions[len(self._fixed) :]]

    def __call__(self, data: list[th.Tensor]) -> list[th.Tensor] | None:
        """The outputs for the remaining tensors, or None if plain PyTorch must judge those."""
        graph = self.graph
        outputs = self.library([*self._fixed, *map(data.__getitem__, self._positions), *[extra() for extra in graph.extras]])
        return None if graph.is_guarded and not outputs.pop() else outputs


class OutputLayout(NamedTuple):
    """
    What a graph's outputs mean.

    :param metric_names: The names of the metrics
    :param has_errors: Whether Bellman errors follow
    :param stepped: The positions, in the snapshot, of the weights whose gradients follow
    """

    metric_names: list[str]
    has_errors: bool
    stepped: list[int]

    def read(self, outputs: list[th.Tensor]) -> Update:
        """A GPU's metrics stay there until the round ends, since reading them waits for it."""
        values = outputs[0].tolist() if outputs[0].is_cpu else outputs[0].clone().unbind()
        return Update(dict(zip(self.metric_names, values, strict=True)), outputs[1] if self.has_errors else None)

    def leave_gradients(self, state: list[th.Tensor], outputs: list[th.Tensor]) -> None:
        """Put each into its weight's ``grad``, as plain PyTorch does."""
        for position, gradient in zip(self.stepped, outputs[1 + self.has_errors :], strict=True):
            state[position].grad = gradient


def flatten(value: Any, tensors: list[th.Tensor]) -> Hashable:
    """Append the tensors in nested batches to ``tensors``, and return their layout."""
    if isinstance(value, th.Tensor):
        tensors.append(value.contiguous())
        return value.shape, value.dtype
    if isinstance(value, Selection):
        return value.flatten(tensors)
    if isinstance(value, dict):
        return tuple([(key, flatten(item, tensors)) for key, item in value.items()])
    return tuple([flatten(item, tensors) for item in value]) if isinstance(value, tuple) else value


def forked_generators(device: th.device) -> AbstractContextManager[None]:
    """Afterwards, the generators of the CPU and of this device are as they were."""
    return th.random.fork_rng(devices=[device] if device.type == "cuda" else [])


@contextmanager
def without_effect(snapshot: Snapshot) -> Iterator[None]:
    """Inside, updates leave no trace in the tensors or the generator. Optimizer state that they create is left at zero."""
    saved = {tensor: tensor.detach().clone() for tensor in snapshot.tensors}
    try:
        with forked_generators(snapshot.device):
            yield
    finally:
        for tensor, values in saved.items():
            tensor.detach().copy_(values)
        states = (state for optimizer in snapshot.optimizers for state in optimizer.state.values())
        for moment in (moment for state in states for moment in state.values() if moment not in saved):
            moment.zero_()


def trace_update(
    learner: Learner, snapshot: Snapshot, draws: Draws, scalars: Scalars, phase: Phase
) -> tuple[StatelessGraph, OutputLayout]:
    """Record one update, which has no effect. The optimizers must have their state already."""
    draws, data = _separate_copies(excerpts(draws, n_rows=8, n_envs=2))
    layouts: list[OutputLayout] = []

    def update(*inputs: th.Tensor) -> tuple[th.Tensor, ...]:
        # The networks and the draws hold the very tensors that are passed, so only the numbers need handing on.
        numbers = inputs[-1].unbind()
        old_gradients = [tensor.grad for tensor in snapshot.tensors]
        with operators.traceable_steps(_groups(snapshot), numbers[len(scalars) :]):
            metrics, errors = learner.update(gathered(draws), Scalars(*numbers[: len(scalars)]), phase)
        gradients = {
            position: tensor.grad
            for position, (tensor, old) in enumerate(zip(snapshot.tensors, old_gradients, strict=True))
            if tensor.grad is not None and tensor.grad is not old
        }
        layouts.append(OutputLayout(list(metrics), errors is not None, list(gradients)))
        return th.stack(list(metrics.values())), *([] if errors is None else [errors]), *gradients.values()

    return _trace(update, snapshot, [*data, as_numbers(snapshot, scalars)]), layouts[0]


def trace_function(function: Callable[..., th.Tensor], snapshot: Snapshot, arguments: tuple[Any, ...]) -> StatelessGraph:
    """Record one call of a function that changes nothing, and gives one tensor."""
    arguments, data = _separate_copies(arguments)
    return _trace(lambda *_inputs: (function(*arguments),), snapshot, data)


def _separate_copies(nested: Any) -> tuple[Any, list[th.Tensor]]:
    """A copy, and its tensors. The tracer tells inputs apart by their identity, so no tensor may stand in two places."""
    from torch.utils._pytree import tree_map_only

    nested = tree_map_only(th.Tensor, partial(th.clone, memory_format=th.contiguous_format), nested)
    data: list[th.Tensor] = []
    flatten(nested, data)
    return nested, data


def _trace(function: Callable[..., Any], snapshot: Snapshot, data: list[th.Tensor]) -> StatelessGraph:
    from torch._guards import TracingContext, tracing
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    # Nothing fuses the kernels of a CUDA graph, so PyTorch's own are the fewest there.
    decompositions = operators.decompositions() | products.DECOMPOSITIONS if snapshot.device.type == "cpu" else {}
    decompositions[aten.native_dropout.default] = operators.dropout
    with without_effect(snapshot):
        before = [(tensor._version, tensor.detach().clone()) for tensor in snapshot.tensors]
        # With a fake mode at hand, the tracer does not build one for every operator, which would take most of its time.
        with tracing(TracingContext(FakeTensorMode(allow_fallback_kernels=True))), _StandIns():
            traced = make_fx(function, decomposition_table=decompositions)(*snapshot.tensors, *data)
        changed = operators.written_inputs(traced.graph, snapshot.tensors, before)
    return _without_state(traced, guard_ranges(traced.graph, changed))


STAND_INS: dict[Any, Callable[..., Any]] = {th.nn.functional.one_hot: traced_one_hot, th.lstm: operators.traced_lstm}


class _StandIns(TorchFunctionMode):
    """Inside, the functions that cannot be traced as they are have stand-ins."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return STAND_INS.get(function, function)(*args, **(kwargs or {}))


def _groups(snapshot: Snapshot) -> list[dict[str, Any]]:
    return [group for optimizer in snapshot.optimizers for group in optimizer.param_groups]


def as_numbers(snapshot: Snapshot, scalars: Scalars) -> th.Tensor:
    """The scalars and all learning rates, as one input."""
    return th.from_numpy(np.array([*scalars, *[group["lr"] for group in _groups(snapshot)]], np.float32)).to(snapshot.device)


def _without_state(traced: fx.GraphModule, is_guarded: bool) -> StatelessGraph:
    """
    Make constants and noise inputs of the graph, and drop the inputs that it does not use.

    Its code then says all there is to compile, so it can name the result in the cache. And the noise comes from PyTorch's own
    generator, whatever order the compiler gives the operators.
    """
    inputs = traced.graph.find_nodes(op="placeholder")
    positions = [position for position, node in enumerate(inputs) if node.users]
    extras = {node: extra for node in traced.graph.nodes if (extra := _as_extra(traced, node))}
    graph = fx.Graph()
    kept = [*(inputs[position] for position in positions), *extras]
    copies = {node: graph.placeholder(f"input_{number}") for number, node in enumerate(kept)}
    for node in traced.graph.nodes:
        if node in extras:
            # A copy, which costs nothing once compiled, since later operators may write into it.
            copies[node] = graph.call_function(aten.clone.default, (copies[node],))
        elif node.target is aten.detach.default:
            copies[node] = copies[node.all_input_nodes[0]]
        elif node.op != "placeholder" and getattr(node.target, "namespace", None) != "profiler":
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
    examples = [_empty_like(node) for node in kept]
    return StatelessGraph(fx.GraphModule({}, graph), examples, positions, list(extras.values()), is_guarded)


def _as_extra(traced: fx.GraphModule, node: fx.Node) -> Callable[[], th.Tensor] | None:
    """A function that gives the node's value outside the graph, if the node is a constant or draws noise."""
    if node.op == "get_attr":
        return partial(lambda constant: constant, getattr(traced, str(node.target)))
    sources = node.all_input_nodes
    fills_empty = operator_of(node) in FILLS and [operator_of(source) in EMPTY for source in sources] == [True]
    if not (fills_empty or operator_of(node) in DRAWS):
        return None
    if node.target is aten.randn.default:
        # The same numbers, without an allocation in each update.
        return _empty_like(node).normal_
    args, kwargs = fx.map_arg((node.args, node.kwargs), _empty_like)
    return partial(cast(Callable[..., th.Tensor], node.target), *args, **kwargs)


def _empty_like(node: fx.Node) -> th.Tensor:
    example = node.meta["val"]
    return th.empty_strided(example.shape, example.stride(), dtype=example.dtype, device=example.device)
