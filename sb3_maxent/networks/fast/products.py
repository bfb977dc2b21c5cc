"""
Matrix products, each sent to the kernel that suits its shape. The choice never rests on a timing, so a seed gives one result.

PyTorch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which PyTorch also ships, uses it
and fuses the bias and the ReLU, but only a private operator reaches it. On Intel's, or with AVX2 alone, MKL is the faster.
"""

import math
from collections.abc import Callable
from functools import cache

import torch as th
from torch.nn.functional import linear

# MKL takes as long over a few outputs as over this many. For a single one it has a kernel of its own.
NARROWEST_PLAIN_PRODUCT = 32


def product(inputs: th.Tensor, weight: th.Tensor, bias: th.Tensor | None = None, relu: bool = False) -> th.Tensor:
    """``inputs @ weight.T + bias``, then the ReLU if asked: (R, K), (O, K) -> (R, O). The bias may stay float32."""
    n_outputs = weight.shape[0]
    if _suits_onednn(inputs, n_outputs) and (operator := onednn_linear(inputs.dtype)):
        # A slice of a matrix would fall to oneDNN's reference kernel, which is a thousand times slower.
        weight = weight if weight.stride() == (1, n_outputs) else weight.contiguous()
        return operator(inputs, weight, bias, "relu" if relu else "none", [], "")
    outputs = linear(inputs, weight, bias if bias is None or bias.dtype is inputs.dtype else bias.to(inputs.dtype))
    return outputs.relu_() if relu else outputs


def input_gradient(output_gradient: th.Tensor, weight: th.Tensor) -> th.Tensor:
    """``output_gradient @ weight``: (R, O), (O, K) -> (R, K)."""
    if weight.shape[0] == 1:
        return output_gradient * weight
    if _suits_onednn(output_gradient, weight.shape[1]):
        return product(output_gradient, weight.t())
    # MKL is slow on a few columns of a wide matrix.
    return th.mm(output_gradient, weight) if weight.is_contiguous() else product(output_gradient, weight.t().contiguous())


def weight_gradient(output_gradient: th.Tensor, inputs: th.Tensor) -> th.Tensor:
    """``output_gradient.T @ inputs``: (R, O), (R, K) -> (O, K)."""
    # oneDNN would copy the transposed left operand, which only its float32 speed repays.
    if inputs.dtype is not th.float32 or not _suits_onednn(inputs, output_gradient.shape[1]):
        return th.mm(output_gradient.t(), inputs)
    if inputs.shape[1] < output_gradient.shape[1]:
        return product(inputs.t(), output_gradient.t()).t()
    return product(output_gradient.t(), inputs.t())


def _suits_onednn(inputs: th.Tensor, n_outputs: int) -> bool:
    n_multiply_adds = inputs.numel() * max(n_outputs, NARROWEST_PLAIN_PRODUCT)
    is_large = n_outputs > 1 and n_multiply_adds > largest_plain_product(inputs.dtype)
    return is_large and inputs.is_cpu and onednn_linear(inputs.dtype) is not None


@cache
def largest_plain_product(dtype: th.dtype) -> float:
    """Up to this many multiply-adds, oneDNN's set-up costs more than it saves."""
    capabilities = th.cpu.get_capabilities() if hasattr(th.cpu, "get_capabilities") else {}
    is_amd = capabilities.get("sse4a")  # no other vendor has it
    if capabilities and not is_amd and dtype is th.float32:
        return math.inf
    # Zen 4 runs AVX-512 in two halves, so there is little to save. AVX-VNNI came with Zen 5.
    return 2**22 if is_amd and not capabilities.get("avx_vnni") else 2**20


@cache
def onednn_linear(dtype: th.dtype) -> Callable[..., th.Tensor] | None:
    """oneDNN's linear operator, if the processor has AVX-512 and the operator exists and gives the right answers."""
    if not th.backends.mkldnn.is_available() or th.backends.cpu.get_cpu_capability() != "AVX512":
        return None
    # Small whole numbers, so that the right answer is exact in every type.
    inputs, weight, bias = th.randint(-2, 3, (3, 32, 32), generator=th.Generator().manual_seed(0)).to(dtype)
    try:
        operator = th.ops.mkldnn._linear_pointwise.default
        fused = operator(inputs, weight, bias[0].float(), "relu", [], "")
        transposed = operator(inputs.t(), weight.t(), None, "none", [], "")
    except (AttributeError, RuntimeError, TypeError):
        return None
    is_right = th.equal(fused, (inputs @ weight.T + bias[0]).relu()) and th.equal(transposed, inputs.T @ weight)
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
