"""
Rewrites of matrix products. Inductor leaves each product to a library call, and can only fuse what lies between them.

So a bias is added by the code that applies the activation, and a product with a single row or column, such as that of a
critic's output layer, becomes part of its neighbours. The others go to PyTorch's BLAS, or to its oneDNN where that is faster.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch as th

# In multiplications. Below this, the fixed cost of a call of oneDNN outweighs its speed.
SMALLEST_ONEDNN_PRODUCT = 2**21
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


@cache
def prefers_onednn() -> bool:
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
    is_large = len(left) * right.numel() >= SMALLEST_ONEDNN_PRODUCT
    if prefers_onednn() and is_large and left.dtype is th.float32 and (right.is_contiguous() or right.T.is_contiguous()):
        return ONEDNN_LINEAR(left.contiguous(), right.T, None, "none", [], None)
    if right.shape[1] < min(len(left), FEW_COLUMNS):
        return (right.T @ left.T).T.contiguous()
    return NotImplemented


def product_with_bias(bias: th.Tensor, left: th.Tensor, right: th.Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """``torch.addmm``."""
    return th.mm(left, right) + bias if beta == alpha == 1 else NotImplemented


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {th.ops.aten.mm.default: product, th.ops.aten.addmm.default: product_with_bias}
