"""Shortcuts for large batches that have no gradient and are not traced: those of ``predict`` and the inspection methods."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch as th
from torch.nn.functional import linear

HAS_ONEDNN = th.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and hasattr(th.ops.mkldnn, "_linear_pointwise")
# oneDNN generates code for each new shape, which a smaller product would not repay.
FEWEST_MULTIPLICATIONS = 2**23
_is_inferring: ContextVar[bool] = ContextVar("is_inferring", default=False)


@contextmanager
def inferring() -> Iterator[None]:
    """Inside, ``MLP`` modules in this thread overwrite their own intermediate results, and multiply by ``fast_linear``."""
    token = _is_inferring.set(True)
    try:
        yield
    finally:
        _is_inferring.reset(token)


def is_inferring() -> bool:
    """A user's ``_predict`` may turn gradients on again."""
    return _is_inferring.get() and not th.is_grad_enabled()


def fast_linear(inputs: th.Tensor, weight: th.Tensor, bias: th.Tensor | None = None) -> th.Tensor:
    """``linear`` without a gradient. Large products go to oneDNN, which on AMD's CPUs is up to twice as fast as MKL."""
    is_large = inputs.numel() * weight.shape[0] >= FEWEST_MULTIPLICATIONS
    if not (is_large and HAS_ONEDNN and inputs.is_cpu and inputs.dtype is th.float32 and th.backends.mkldnn.enabled):
        return linear(inputs, weight, bias)
    # oneDNN could apply the ReLU too, but would turn a NaN into 0.
    return th.ops.mkldnn._linear_pointwise(inputs, weight.contiguous(), bias, "none", [], "")  # noqa: SLF001
