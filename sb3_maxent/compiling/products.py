"""
Rewrites of matrix products. Inductor leaves each product to a library call, and can only fuse what lies between them.

So a bias is added by the code that applies the activation, and a product with a single row or column, such as that of a
critic's output layer, becomes part of its neighbours.
"""

from collections.abc import Callable
from typing import Any

import torch as th


def product(left: th.Tensor, right: th.Tensor) -> Any:
    """``left @ right``, (R, K), (K, C) -> (R, C), or ``NotImplemented`` to leave it to the library."""
    if left.dtype is th.bfloat16 or 1 not in (*left.shape, *right.shape):
        return NotImplemented
    return (left.unsqueeze(2) * right).sum(1)


def product_with_bias(bias: th.Tensor, left: th.Tensor, right: th.Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """``torch.addmm``."""
    return th.mm(left, right) + bias if beta == alpha == 1 else NotImplemented


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {th.ops.aten.mm.default: product, th.ops.aten.addmm.default: product_with_bias}
