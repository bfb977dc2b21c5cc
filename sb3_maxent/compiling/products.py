"""
Rewrites of matrix products. Inductor leaves each product to a library call, and can only fuse what lies between them.

So a bias is added by the code that applies the activation, and a product with a single row or column, such as that of a
critic's output layer, becomes part of its neighbours. The others go to PyTorch's BLAS. Where that leaves the CPU's widest
vectors unused, large ones go to oneDNN, and those of middle size become loops of Inductor's own.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch as th

# In multiplications. Below this, the fixed cost of a call of oneDNN outweighs its speed.
SMALLEST_ONEDNN_PRODUCT = 2**21
# Between these, Inductor's loops beat both libraries. Smaller products would lengthen the compilation for little gain.
BLOCKED_PRODUCTS = range(2**20, 2**22 + 1)
# Those loops work on this many rows at once, and on as many columns as fill a vector.
N_BLOCKS, VECTOR = 8, 16
# MKL vectorizes along a result's rows. With fewer columns than this, it computes the transpose up to four times as fast.
FEW_COLUMNS = 32

# Inductor lowers oneDNN's own operator only for constant weights. This one has its name, and so calls its C function.
_NAME = "sb3_maxent::_linear_pointwise"
th.library.define(
    _NAME,
    "(Tensor rows, Tensor weight, Tensor? bias, str activation, Scalar?[] scalars, str? algorithm) -> Tensor",
    tags=(th.Tag.needs_exact_strides,),
)
th.library.impl(_NAME, "cpu", lambda rows, weight, *_: rows @ weight.T)
th.library.register_fake(_NAME, lambda rows, weight, *_: rows.new_empty(len(rows), len(weight)))
ONEDNN_LINEAR = th.ops.sb3_maxent._linear_pointwise.default  # noqa: SLF001
C_FUNCTIONS = {
    ONEDNN_LINEAR: [
        "AOTITorchError aoti_torch_cpu__linear_pointwise(AtenTensorHandle, AtenTensorHandle, AtenTensorHandle*, const char*, "
        "const double**, int64_t, const char**, AtenTensorHandle*)"
    ]
}


@th.library.custom_op("sb3_maxent::blocked_product", mutates_args=())
def blocked_product(left: th.Tensor, right: th.Tensor) -> th.Tensor:
    """Stays PyTorch's product until Inductor spells it ``in_blocks``, so that the self-check has that to compare with."""
    return left @ right


blocked_product.register_fake(lambda left, right: left.new_empty(len(left), right.shape[1]))
BLOCKED_PRODUCT = th.ops.sb3_maxent.blocked_product.default


def in_blocks(left: th.Tensor, right: th.Tensor) -> th.Tensor:
    """Inductor fuses the blocks' sums into one loop, which keeps them in registers and loads ``right`` once for all."""
    from torch._inductor.inductor_prims import force_stride_order

    # Stored row by row, and not computed anew inside that loop.
    left, right = (force_stride_order(matrix, (matrix.shape[1], 1)) for matrix in (left, right))
    return th.cat([(block.unsqueeze(2) * right).sum(1) for block in left.chunk(N_BLOCKS)])


@cache
def has_slow_blas() -> bool:
    """PyTorch's BLAS is Intel's MKL, which leaves the AVX-512 of AMD's CPUs unused."""
    name = th.cpu.get_capabilities().get("cpu_name", "") if hasattr(th.cpu, "get_capabilities") else ""
    has_both = th.backends.mkl.is_available() and th.backends.mkldnn.is_available()
    return has_both and "AMD" in name and th.backends.cpu.get_cpu_capability() == "AVX512"


def product(left: th.Tensor, right: th.Tensor) -> Any:
    """``left @ right``, (R, K), (K, C) -> (R, C), or ``NotImplemented`` to leave it to the BLAS."""
    if left.dtype is th.bfloat16:
        return NotImplemented
    if 1 in (*left.shape, *right.shape):
        return (left.unsqueeze(2) * right).sum(1)
    if has_slow_blas() and left.dtype is th.float32:
        size, fills_blocks = len(left) * right.numel(), len(left) % N_BLOCKS == right.shape[1] % VECTOR == 0
        # With few rows, rearranging `right` would cost more than the product.
        if size in BLOCKED_PRODUCTS and fills_blocks and len(left) >= N_BLOCKS**2:
            return BLOCKED_PRODUCT(left, right)
        if size >= SMALLEST_ONEDNN_PRODUCT and (right.is_contiguous() or right.T.is_contiguous()):
            return ONEDNN_LINEAR(left.contiguous(), right.T, None, "none", [], None)
    if right.shape[1] < min(len(left), FEW_COLUMNS):
        return (right.T @ left.T).T.contiguous()
    return NotImplemented


def product_with_bias(bias: th.Tensor, left: th.Tensor, right: th.Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """``torch.addmm``."""
    return th.mm(left, right) + bias if beta == alpha == 1 else NotImplemented


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {th.ops.aten.mm.default: product, th.ops.aten.addmm.default: product_with_bias}
