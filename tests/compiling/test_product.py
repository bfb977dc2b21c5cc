"""Each route of a matrix product multiplies as PyTorch does, for any layout."""

import pytest
import torch as th
from torch.fx.experimental.proxy_tensor import make_fx

from sb3_maxent.compiling import inductor, products
from tests.compiling.twins import needs_compiler

# A single column, few columns, a small product, one for oneDNN, and one in blocks.
SIZES = [(5, 3, 1), (40, 17, 6), (12, 60, 64), (130, 140, 200), (72, 151, 112)]


def multiply(*matrices):
    groups = zip(*[iter(matrices)] * 4, strict=True)
    return [left @ right for a, b, c, d in groups for left in (a, c.T) for right in (b, d[:, 3:].T, d[:, 3:].contiguous().T)]


def traced(monkeypatch, has_slow_blas):
    monkeypatch.setattr(products, "has_slow_blas", lambda: has_slow_blas)
    th.manual_seed(0)
    inputs = [th.randn(size) for r, k, c in SIZES for size in ((r, k), (k, c), (k, r), (c, k + 3))]
    return make_fx(multiply, decomposition_table=products.DECOMPOSITIONS)(*inputs), inputs


def assert_right(results, inputs):
    th.testing.assert_close([x.double() for x in results], multiply(*[x.double() for x in inputs]), atol=2e-4, rtol=0)


@pytest.mark.parametrize(("has_slow_blas", "n_calls"), [(False, [0, 0]), (True, [4, 6])])
def test_the_rewritten_products_equal_pytorchs(has_slow_blas, n_calls, monkeypatch):
    graph, inputs = traced(monkeypatch, has_slow_blas)
    assert_right(graph(*inputs), inputs)
    routes = products.ONEDNN_LINEAR, products.BLOCKED_PRODUCT
    assert [len(graph.graph.find_nodes(op="call_function", target=route)) for route in routes] == n_calls


@needs_compiler
@pytest.mark.slow
@pytest.mark.skipif(not th.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_compiled_products_equal_pytorchs(monkeypatch):
    graph, inputs = traced(monkeypatch, True)
    for node in graph.graph.nodes:
        node.meta.clear()
    assert_right(inductor.load_library(graph, inputs)(list(inputs)), inputs)
