"""``precision="bf16"``: compute the hidden products of the updates in bfloat16."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch as th
from torch.nn.functional import linear

_dtype: ContextVar[th.dtype | None] = ContextVar("dense_dtype", default=None)
active_dtype = _dtype.get


@contextmanager
def dense_path(dtype: th.dtype | None) -> Iterator[None]:
    """
    Choose the type in which ``MLP`` modules multiply in this thread.

    :param dtype: ``torch.bfloat16`` rounds the factors of their hidden products. ``torch.float32`` and None do not.
    """
    token = _dtype.set(dtype)
    try:
        yield
    finally:
        _dtype.reset(token)


def hidden_linear(inputs: th.Tensor, weight: th.Tensor, bias: th.Tensor | None = None) -> th.Tensor:
    """A linear layer whose product is in the active type. The bias and the result keep the weight's own."""
    if active_dtype() is not th.bfloat16:
        return linear(inputs, weight, bias)
    product = linear(inputs.bfloat16(), weight.bfloat16()).to(weight.dtype)
    return product if bias is None else product + bias


def supports_bf16(device: th.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        return th.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu" or not th.backends.mkldnn.is_available():
        return False
    if hasattr(th.cpu, "get_capabilities"):
        capabilities = th.cpu.get_capabilities()
        return any(capabilities.get(name, False) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return getattr(th.cpu, "_is_avx512_bf16_supported", lambda: False)()
