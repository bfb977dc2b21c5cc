"""The multilayer perceptron that every actor and critic is built from, its products in bf16, and its weight projection."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import torch as th
from torch import nn
from torch.nn.functional import linear

from sb3_maxent.networks.base_model import is_plain, module_hooks
from sb3_maxent.networks.inference import fast_linear, is_inferring

# A residual block is this many times as wide inside.
EXPANSION = 4
# In inference, multiplying a context this narrow again for each particle costs less than a further pass over the results.
WIDEST_REPEATED = 32
_dtype: ContextVar[th.dtype | None] = ContextVar("dense_dtype", default=None)
NORMS = (nn.BatchNorm1d, nn.LayerNorm, nn.RMSNorm)


class MLP(nn.Sequential):
    """An ``nn.Sequential`` that can take several inputs per state, and whose hidden products can be in bf16."""

    __jit_unused_properties__ = ["output_bias"]  # noqa: RUF012 (TorchScript reads it)

    def forward(self, context: th.Tensor, particles: th.Tensor | None = None) -> th.Tensor:
        """
        :param context: (B, F)
        :param particles: Actions or noise (B, N, A). The network's input is each of them joined to its state's context.
        :return: (B, outputs), or (B, N, outputs) with particles
        """
        if not th.jit.is_scripting():
            return self._forward(context, particles)
        # TorchScript compiles only these lines.
        hidden = join(context, particles)
        for layer in self:
            hidden = layer(hidden)
        return hidden if particles is None else hidden.view(particles.shape[0], particles.shape[1], -1)

    @th.jit.unused
    def _forward(self, context: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
        hidden, unjoined = context, particles
        infers, may_overwrite = is_inferring(), False
        for number, layer in enumerate(self, start=1):
            if is_linear := is_plain(layer, nn.Linear):
                product = fast_linear if infers else linear if number == len(self) else hidden_linear
                hidden = _joined_linear(product, layer, hidden, unjoined)
            elif may_overwrite and is_plain(layer, nn.ReLU):
                hidden = hidden.relu_()
            else:
                hidden = layer(join(hidden, unjoined))
            unjoined, may_overwrite = None, infers and is_linear
        outputs = join(hidden, unjoined)
        return outputs if particles is None else outputs.view(*particles.shape[:2], -1)

    @th.jit.unused
    def hidden_layers(self) -> list[nn.Module]:
        """All layers but a linear one at the end."""
        return list(self)[:-1] if self and isinstance(self[-1], nn.Linear) else list(self)

    @property
    def output_bias(self) -> th.Tensor:
        """The last layer's bias. Writing into it sets the outputs at the start of training."""
        return self.get_parameter(f"{len(self) - 1}.bias").detach()


class ResidualBlock(nn.Module):
    """x + f(x), where f is the given layers."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = MLP(*layers)

    def forward(self, hidden: th.Tensor) -> th.Tensor:
        return hidden + self.layers(hidden)


class OnDemandBatchNorm(nn.BatchNorm1d):
    """Batch normalization that uses its running statistics in any mode, except inside ``batch_statistics``."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-3, momentum=0.01)
        self.training = False

    def train(self, mode: bool = True) -> "OnDemandBatchNorm":
        return self

    def _check_input_dim(self, input: th.Tensor) -> None:
        """PyTorch calls this before each pass. An ``MLP`` always passes rows, so only their number can be wrong."""
        if self.training and input.shape[0] < 2:
            raise ValueError("batch_norm needs at least 2 states in an update. Raise batch_size, or SQL's sampler_batch_size.")


@contextmanager
def batch_statistics(networks: Iterable[nn.Module], are_used: bool = True) -> Iterator[None]:
    """Inside, the networks' batch norms use the statistics of their batch and move the running ones, or do neither."""
    norms = [layer for network in networks for layer in network.modules() if isinstance(layer, OnDemandBatchNorm)]
    modes = [norm.training for norm in norms]
    for norm in norms:
        norm.training = are_used
    try:
        yield
    finally:
        for norm, mode in zip(norms, modes, strict=True):
            norm.training = mode


def run_ensemble(networks: Sequence[nn.Module], context: th.Tensor, particles: th.Tensor | None = None) -> th.Tensor:
    """Run networks of equal shape on the same input, and stack their outputs along a new first axis."""
    return th.stack([_run(network, context, particles) for network in networks])


def _run(network: nn.Module, context: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
    """A network of the user's, or one with a hook, gets its input in one piece, as in SB3."""
    if isinstance(network, MLP) and not any(module_hooks(network)):
        return network(context, particles)
    outputs = network(join(context, particles))
    return outputs if particles is None else outputs.unflatten(0, particles.shape[:2])


def make_mlp(
    input_dim: int,
    output_dim: int | None,
    net_arch: Sequence[int],
    activation_fn: type[nn.Module] = nn.ReLU,
    dropout_rate: float = 0.0,
    layer_norm: bool = False,
    batch_norm: bool = False,
    residual: bool = False,
) -> MLP:
    """
    :param input_dim: Size of the context and a particle together
    :param output_dim: Size of the linear output layer, or None to end with the last hidden layer
    :param net_arch: Sizes of the hidden layers
    :param activation_fn: Activation of the hidden layers
    :param dropout_rate: Dropout after each hidden product
    :param layer_norm: Whether layer normalization precedes each activation
    :param batch_norm: Whether batch normalization is applied to the input and precedes each activation
    :param residual: Whether each entry of ``net_arch`` is a residual block, and an RMSNorm follows the last, as in FlashSAC
    """

    def hidden_layers(*widths: int) -> Iterator[nn.Module]:
        for n_inputs, width in pairwise(widths):
            yield nn.Linear(n_inputs, width, bias=not batch_norm)
            yield from [nn.Dropout(dropout_rate)] if dropout_rate > 0 else []
            yield from [nn.LayerNorm(width)] if layer_norm else []
            yield from [OnDemandBatchNorm(width)] if batch_norm else []
            yield activation_fn()

    layers: list[nn.Module] = [OnDemandBatchNorm(input_dim)] if batch_norm else []
    width = net_arch[-1] if net_arch else input_dim
    if residual:
        layers.append(nn.Linear(input_dim, width, bias=not batch_norm))
        layers += [ResidualBlock(*hidden_layers(width, EXPANSION * width, width)) for _ in net_arch]
        layers.append(nn.RMSNorm(width, eps=1e-6))
    else:
        layers += hidden_layers(input_dim, *net_arch)
    return MLP(*layers) if output_dim is None else MLP(*layers, nn.Linear(width, output_dim))


def join(context: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
    """Each particle (B, N, A) after its state's context (B, F) -> (B·N, F + A)."""
    if particles is None:
        return context
    return th.cat([context.unsqueeze(1).expand(-1, particles.shape[1], -1), particles], dim=-1).flatten(0, 1)


def _joined_linear(
    product: Callable[..., th.Tensor], layer: Any, context: th.Tensor, particles: th.Tensor | None
) -> th.Tensor:
    """``layer(join(context, particles))``, multiplying each context once however many particles it has."""
    if particles is None or particles.shape[1] == 1 or (is_inferring() and context.shape[1] <= WIDEST_REPEATED):
        return product(join(context, particles), layer.weight, layer.bias)
    width = context.shape[1]
    per_state = product(context, layer.weight[:, :width], layer.bias)
    return (per_state.unsqueeze(1) + product(particles, layer.weight[:, width:])).flatten(0, 1)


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
    if _dtype.get() is not th.bfloat16:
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


def start_orthogonal(layers: Iterable[nn.Module]) -> None:
    for layer in _all_in(layers):
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight)


@th.no_grad()
def project_layers(layers: Iterable[nn.Module]) -> None:
    """
    Rescale each unit's weights to length 1, which holds their effective learning rate steady (Lee et al., 2025).

    In a residual network, as in FlashSAC, hold the norms' gains as well.
    """
    found = list(_all_in(layers))
    is_residual = any(isinstance(layer, ResidualBlock) for layer in found)
    for layer in found:
        if isinstance(layer, nn.Linear):
            layer.weight.div_(layer.weight.norm(dim=1, keepdim=True))
        elif is_residual and isinstance(layer, NORMS):
            _project_gains(list(layer.parameters()))


def _project_gains(vectors: list[nn.Parameter]) -> None:
    """A norm's gains and offsets together keep the length that they start with, √width."""
    # Inductor compiles the backward pass before this wrongly if the vectors are joined here.
    factor = (len(vectors[0]) / sum(vector.square().sum() for vector in vectors)) ** 0.5
    for vector in vectors:
        vector.mul_(factor)


def _all_in(layers: Iterable[nn.Module]) -> Iterator[nn.Module]:
    return (inner for layer in layers for inner in layer.modules())
