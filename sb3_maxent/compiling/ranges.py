"""
PyTorch refuses an index that is out of range. Compiled code would ignore it, count it from the end, or crash.

So a graph tests such indices itself. If one fails, the graph changes nothing and says so, and plain PyTorch raises the error.
"""

from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import torch as th
from torch import fx

aten = th.ops.aten
# Operators whose arguments begin with a tensor, an axis, and indices along that.
ALONG_AXIS = [
    getattr(aten, name + suffix)
    for name in ("index_add", "index_copy", "index_fill", "scatter", "scatter_add", "scatter_reduce")
    for suffix in ("", "_")
] + [aten.gather, aten.index_select]
# An operator's argument, and its lowest and highest valid value.
Limits = tuple[fx.Node, int, int]


@th.library.custom_op("sb3_maxent::classes", mutates_args=())
def classes(indices: th.Tensor, n_classes: int) -> th.Tensor:
    """Marks, until ``guard_ranges`` removes it, indices that must be below ``n_classes``."""
    return indices.clone()


classes.register_fake(lambda indices, _n_classes: th.empty_like(indices))


def traced_one_hot(tensor: th.Tensor, num_classes: int = -1) -> th.Tensor:
    """On a CPU, ``one_hot`` reads the indices to check their range, and a trace must read no value."""
    if num_classes < 0:
        return th.nn.functional.one_hot(tensor)
    return (classes(tensor, num_classes).unsqueeze(-1) == th.arange(num_classes, device=tensor.device)).long()


def operator_of(node: fx.Node) -> object:
    return getattr(node.target, "overloadpacket", None)


def guard_ranges(graph: fx.Graph, changed: Collection[fx.Node]) -> bool:
    """
    Test all indices that depend on the data, and add a last output that says whether they passed.

    :param graph: A graph, with the tracer's examples of its values
    :param changed: The inputs that it writes to, and that must keep their values if a test fails
    :return: Whether there are any tests, and so that output
    """
    unsure = _unsure_values(graph)
    limited = [(node, limits) for node in graph.nodes for limits in _limits(node)]
    tests = [_test(graph, node, *limits) for node, limits in limited if limits[0] in unsure]
    for marker in graph.find_nodes(op="call_function", target=th.ops.sb3_maxent.classes.default):
        marker.replace_all_uses_with(marker.all_input_nodes[0])
        graph.erase_node(marker)
    if tests:
        _undo_unless(graph, tests, changed)
    return bool(tests)


def _limits(node: fx.Node) -> list[Limits]:
    args: Any = node.args

    def size(position: int, axis: int) -> int:
        return (args[position].meta["val"].shape or (1,))[axis]

    operator = operator_of(node)
    if operator in ALONG_AXIS:
        return [(args[2], 0, size(0, args[1]) - 1)]
    if operator in (aten.index, aten.index_put, aten.index_put_):
        by_axis = [(axis, indices) for axis, indices in enumerate(args[1]) if indices and _dtype(indices) is not th.bool]
        return [(indices, -size(0, axis), size(0, axis) - 1) for axis, indices in by_axis]
    others: dict[object, Callable[[], list[Limits]]] = {
        th.ops.sb3_maxent.classes: lambda: [(args[0], 0, args[1] - 1)],
        aten.embedding: lambda: [(args[1], 0, size(0, 0) - 1)],
        aten.embedding_dense_backward: lambda: [(args[1], 0, args[2] - 1)],
        aten.nll_loss_forward: lambda: [(args[1], 0, size(0, -1) - 1)],
        aten.nll_loss_backward: lambda: [(args[2], 0, size(1, -1) - 1)],
        aten.binary_cross_entropy: lambda: [(args[0], 0, 1), (args[1], 0, 1)],
    }
    return others.get(operator, list)()


def _unsure_values(graph: fx.Graph) -> set[fx.Node]:
    """What follows from the inputs, but for the integers that ``argmax`` and its like find. Those need no test."""
    dependent = set(graph.find_nodes(op="placeholder"))
    unsure = set(dependent)
    for node in graph.nodes:
        if dependent.isdisjoint(node.all_input_nodes):
            continue
        dependent.add(node)
        sources = unsure.intersection(node.all_input_nodes)
        is_cast = operator_of(node) in (aten._to_copy, aten.copy_) and any(map(_is_real, sources))
        if _is_real(node) or is_cast or any(_dtype(source) is not th.bool and not _is_real(source) for source in sources):
            unsure.add(node)
    return unsure


def _dtype(node: fx.Node) -> th.dtype | None:
    return getattr(node.meta.get("val"), "dtype", None)


def _is_real(node: fx.Node) -> bool:
    return getattr(_dtype(node), "is_floating_point", False)


def _test(graph: fx.Graph, node: fx.Node, values: fx.Node, lowest: int, highest: int) -> fx.Node:
    """Hand the operator values that are in range, and return whether they were so anyway."""
    with graph.inserting_before(node):
        safe = graph.call_function(aten.clamp.default, (values, lowest, highest))
        is_valid = graph.call_function(aten.all.default, (graph.call_function(aten.eq.Tensor, (safe, values)),))
    node.replace_input_with(values, safe)
    return is_valid


def _undo_unless(graph: fx.Graph, tests: list[fx.Node], changed: Collection[fx.Node]) -> None:
    """Once compiled, this is no copy, but a choice in the loops that write the new values."""
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        former = {node: graph.call_function(aten.clone.default, (node,)) for node in changed}
    output = graph.find_nodes(op="output")[0]
    with graph.inserting_before(output):
        is_valid = reduce(lambda *pair: graph.call_function(aten.logical_and.default, pair), tests)
        for node, old in former.items():
            graph.call_function(aten.copy_.default, (node, graph.call_function(aten.where.self, (is_valid, node, old))))
    output.args = ((*output.args[0], is_valid),)
