"""
Rewrites of matrix products. Inductor leaves each product to a library call, and can only fuse what lies between them.

So a bias is added by the code that applies the activation, and a product with a single row or column, such as that of a
critic's output layer, becomes part of its neighbours. The others go to the kernel in ``product.cpp``, which at these sizes is
faster than a general library, most of all for the narrow first layers and heads.
"""

import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch as th

KERNEL_SOURCE = Path(__file__).with_name("product.cpp")
# The CPUs for whose vector registers the kernel is written, as PyTorch names them.
KERNEL_CAPABILITIES = ("AVX2", "AVX512")
# The kernel expects the matrices to fit in the CPU's cache. Each may have this many entries.
LARGEST_MATRIX = 2**19


@th.library.custom_op("sb3_maxent::small_product", mutates_args=(), tags=(th.Tag.needs_exact_strides,))
def small_product(left: th.Tensor, right: th.Tensor) -> th.Tensor:
    """What stands for the kernel in a graph. Only a graph that is not compiled runs this body."""
    return th.mm(left, right)


small_product.register_fake(lambda left, right: left.new_empty(left.shape[0], right.shape[1]))
# The C function that a compiled graph calls for it.
C_FUNCTIONS = {
    th.ops.sb3_maxent.small_product.default: [
        "AOTITorchError aoti_torch_cpu_small_product(AtenTensorHandle a, AtenTensorHandle b, AtenTensorHandle* out)"
    ]
}


def has_kernel() -> bool:
    """Whether this machine's graphs use the kernel."""
    return platform.system() == "Linux" and th.backends.cpu.get_cpu_capability() in KERNEL_CAPABILITIES


def product(left: th.Tensor, right: th.Tensor) -> Any:
    """``left @ right``, (R, K), (K, C) -> (R, C), or ``NotImplemented`` to leave it to the library."""
    if left.dtype is th.bfloat16:
        return NotImplemented
    if 1 in (*left.shape, *right.shape):
        return (left.unsqueeze(2) * right).sum(1)
    is_small = all(0 < matrix.numel() <= LARGEST_MATRIX for matrix in (left, right))
    if has_kernel() and is_small and left.dtype is th.float32 and 1 in right.stride():
        return th.ops.sb3_maxent.small_product(left, right)
    return NotImplemented


def product_with_bias(bias: th.Tensor, left: th.Tensor, right: th.Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """``torch.addmm``."""
    return th.mm(left, right) + bias if beta == alpha == 1 else NotImplemented


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {th.ops.aten.mm.default: product, th.ops.aten.addmm.default: product_with_bias}
