"""
Matrix products, each sent to the kernel that suits its shape. The choice never rests on a timing, so a seed gives one result.

PyTorch sends float32 products to MKL, which runs at half speed on AMD processors. oneDNN, which PyTorch also ships, does not,
and it fuses the bias and the ReLU, but only a private operator reaches it.
"""

from collections.abc import Callable
from functools import cache

import torch as th

# Below this many multiply-adds, oneDNN's set-up costs more than it saves.
SMALLEST_ONEDNN_PRODUCT = 2**20


def product(inputs: th.Tensor, weight: th.Tensor, bias: th.Tensor | None = None, relu: bool = False) -> th.Tensor:
    """``inputs @ weight.T + bias``, then the ReLU if asked: (R, K), (O, K) -> (R, O)."""
    if inputs.shape[0] * weight.numel() >= SMALLEST_ONEDNN_PRODUCT and inputs.is_cpu and inputs.dtype is th.float32:
        if operator := onednn_linear():
            # A slice of a matrix would fall to oneDNN's reference kernel, which is a thousand times slower.
            weight = weight if weight.stride() == (1, weight.shape[0]) else weight.contiguous()
            return operator(inputs, weight, bias, "relu" if relu else "none", [], "")
    outputs = th.nn.functional.linear(inputs, weight, bias)
    return outputs.relu_() if relu else outputs


def weight_gradient(output_gradient: th.Tensor, inputs: th.Tensor) -> th.Tensor:
    """``output_gradient.T @ inputs``: (R, O), (R, K) -> (O, K)."""
    # oneDNN copies a transposed left operand, so that place goes to the narrower one.
    if inputs.shape[1] < output_gradient.shape[1]:
        return product(inputs.t(), output_gradient.t()).t()
    return product(output_gradient.t(), inputs.t())


@cache
def onednn_linear() -> Callable[..., th.Tensor] | None:
    """oneDNN's linear operator, if the processor has wide vectors and the operator exists and gives the right answers."""
    if not th.backends.mkldnn.is_available() or th.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    inputs, weight, bias = th.randn(3, 32, 32, generator=th.Generator().manual_seed(0)).unbind()
    try:
        operator = th.ops.mkldnn._linear_pointwise.default
        fused = operator(inputs, weight, bias[0], "relu", [], "")
        transposed = operator(inputs[:, :20].t(), weight[:, 4:].t(), None, "none", [], "")
        is_right = th.allclose(fused, (inputs @ weight.T + bias[0]).relu(), atol=1e-4) and th.allclose(
            transposed, inputs[:, :20].T @ weight[:, 4:], atol=1e-4
        )
    except (AttributeError, RuntimeError, TypeError):
        return None
    return operator if is_right else None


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
