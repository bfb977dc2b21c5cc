"""The matrix kernel multiplies as PyTorch does, for any shape and layout, with each instruction set that this CPU has."""

import platform

import pytest
import torch as th

from sb3_maxent.compiling import products
from tests.compiling.twins import needs_compiler
from tests.saving.runs import CHILD_ENVIRONMENT, run_python

# One graph holds all products. The sizes lie around the edges of tiles and panels, and the last is shared between threads.
CHECK = """
import torch as th
from torch.fx.experimental.proxy_tensor import make_fx
from sb3_maxent.compiling import inductor, products

th.set_num_threads(2)
th.manual_seed(0)
sizes = [(2, 2, 2), (5, 3, 7), (6, 17, 16), (7, 256, 17), (13, 257, 33), (12, 600, 64), (3, 9, 65), (130, 140, 200)]
inputs = [th.randn(size) for r, k, c in sizes for size in ((r, k), (k, c), (k, r), (c, k + 3))]

def multiply(*matrices):
    groups = zip(*[iter(matrices)] * 4)
    return [left @ right for a, b, c, d in groups for left in (a, c.T) for right in (b, d[:, 3:].T)]

graph = make_fx(multiply, decomposition_table=products.DECOMPOSITIONS)(*inputs)
for node in graph.graph.nodes:
    node.meta.clear()
results = inductor.load_library(graph, inputs, verbose=False)(list(inputs))
th.testing.assert_close([x.double() for x in results], multiply(*[x.double() for x in inputs]), atol=2e-4, rtol=0)
print(th.backends.cpu.get_cpu_capability(), len(graph.graph.find_nodes(op="call_function", target=[*products.C_FUNCTIONS][0])))
"""


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("capability", products.KERNEL_CAPABILITIES)
def test_the_kernel_equals_pytorchs_product(capability, monkeypatch):
    if not products.has_kernel() or th.backends.cpu.get_cpu_capability() not in (capability, "AVX512"):
        pytest.skip(f"needs Linux and {capability}")
    monkeypatch.setitem(CHILD_ENVIRONMENT, "ATEN_CPU_CAPABILITY", capability.lower())
    assert run_python("-c", CHECK).split() == [capability, "32"]


def test_other_machines_and_large_matrices_use_the_library(monkeypatch):
    small, large = th.ones(2, 2), th.ones(1024, 1024)
    assert products.product(large, large) is NotImplemented
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert products.product(small, small) is NotImplemented
