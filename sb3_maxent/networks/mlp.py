"""The multilayer perceptron that every actor and critic is built from."""

from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import Any

import torch as th
from torch import nn
from torch.nn.functional import linear

from sb3_maxent.networks.fast import Layout, active_dtype, run_stacks


class MLP(nn.Sequential):
    """An ``nn.Sequential`` that can take several inputs per state, and that takes the fast path during training."""

    def forward(self, context: th.Tensor, particles: th.Tensor | None = None) -> th.Tensor:
        """
        :param context: (B, F)
        :param particles: Actions or noise (B, N, A). The network's input is each of them joined to its state's context.
        :return: (B, outputs), or (B, N, outputs) with particles
        """
        if parameters := _fusable_parameters([self]):
            return run_stacks(_layout(len(self), is_ensemble=False), parameters, context, particles)
        outputs = self._run_layer_by_layer(context, particles)
        return outputs if particles is None else outputs.view(*particles.shape[:2], -1)

    @property
    def output_bias(self) -> th.Tensor:
        """The last layer's bias. Writing into it sets the outputs at the start of training."""
        return self.get_parameter(f"{len(self) - 1}.bias").detach()

    def _run_layer_by_layer(self, hidden: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
        for index, layer in enumerate(self, start=1):
            if not (isinstance(layer, nn.Linear) and _is_plain(layer, nn.Linear)):
                hidden = layer(_join(hidden, particles))
            elif active_dtype() is not None:
                layout = Layout(depth=1, ends_in_relu=False, has_head=index == len(self), is_ensemble=False)
                hidden = run_stacks(layout, [layer.weight, layer.bias], hidden, particles).flatten(0, -2)
            else:
                hidden = layer(hidden) if particles is None else _shared_linear(layer, hidden, particles)
            particles = None
        return _join(hidden, particles)


class OnDemandBatchNorm(nn.BatchNorm1d):
    """Batch normalization that uses its running statistics in any mode, except while its owner sets ``training``."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-3, momentum=0.01)
        self.training = False

    def train(self, mode: bool = True) -> "OnDemandBatchNorm":
        return self


def run_ensemble(networks: Sequence[MLP], context: th.Tensor, particles: th.Tensor | None = None) -> th.Tensor:
    """Run networks of equal shape on the same input, and stack their outputs along a new first axis."""
    if parameters := _fusable_parameters(networks):
        return run_stacks(_layout(len(networks[0]), is_ensemble=True), parameters, context, particles)
    return th.stack([network(context, particles) for network in networks])


def run_heads(trunk: MLP, heads: Sequence[Any], context: th.Tensor) -> Sequence[th.Tensor]:
    """``[head(trunk(context)) for head in heads]``, for heads of equal width."""
    are_plain = _is_plain(trunk, MLP) and all(_is_plain(head, nn.Linear) and head.bias is not None for head in heads)
    parameters = _fusable_parameters([trunk]) if are_plain and len(trunk) % 2 == 0 else []
    if not parameters:
        latent = trunk(context)
        return [head(latent) for head in heads]
    # Together the heads are one more layer of the trunk.
    parameters += th.cat([head.weight for head in heads]), th.cat([head.bias for head in heads])
    return run_stacks(_layout(len(trunk) + 1, is_ensemble=False), parameters, context, None).chunk(len(heads), dim=1)


def make_mlp(
    input_dim: int,
    output_dim: int | None,
    net_arch: Sequence[int],
    activation_fn: type[nn.Module] = nn.ReLU,
    dropout_rate: float = 0.0,
    layer_norm: bool = False,
    batch_norm: bool = False,
) -> MLP:
    """
    :param input_dim: Size of the context and a particle together
    :param output_dim: Size of the linear output layer, or None to end with the last hidden layer
    :param net_arch: Sizes of the hidden layers
    :param activation_fn: Activation of the hidden layers
    :param dropout_rate: Dropout after each hidden product
    :param layer_norm: Whether layer normalization precedes each activation
    :param batch_norm: Whether batch normalization is applied to the input and precedes each activation
    """
    layers: list[nn.Module] = [OnDemandBatchNorm(input_dim)] if batch_norm else []
    for width in net_arch:
        layers.append(nn.Linear(input_dim, width, bias=not batch_norm))
        layers += [nn.Dropout(dropout_rate)] if dropout_rate > 0 else []
        layers += [nn.LayerNorm(width)] if layer_norm else []
        layers += [OnDemandBatchNorm(width)] if batch_norm else []
        layers.append(activation_fn())
        input_dim = width
    return MLP(*layers) if output_dim is None else MLP(*layers, nn.Linear(input_dim, output_dim))


def _is_plain(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether skipping the layer's own ``forward`` loses nothing: no subclass, parametrization or hook."""
    return type(layer) is kind and not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)


def _fusable_parameters(networks: Sequence[MLP]) -> list[Any]:
    """All weights and biases, if the fast path is active and the networks are linear layers and ReLUs in turn. Else none."""
    if active_dtype() is None:
        return []
    parameters: list[Any] = []
    for network in networks:
        for layer, kind in zip(network, cycle((nn.Linear, nn.ReLU))):
            if not _is_plain(layer, kind):
                return []
            parameters += layer._parameters.values()
    return parameters


@cache
def _layout(n_layers: int, is_ensemble: bool) -> Layout:
    has_head = n_layers % 2 == 1
    return Layout((n_layers + 1) // 2, not has_head, has_head, is_ensemble)


def _join(context: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
    if particles is None:
        return context
    return th.cat([context.unsqueeze(1).expand(-1, particles.shape[1], -1), particles], dim=-1).flatten(0, 1)


def _shared_linear(layer: nn.Linear, context: th.Tensor, particles: th.Tensor) -> th.Tensor:
    """``layer(_join(context, particles))``, multiplying each context once."""
    width = context.shape[1]
    per_state = linear(context, layer.weight[:, :width], layer.bias)
    return (per_state.unsqueeze(1) + linear(particles, layer.weight[:, width:])).flatten(0, 1)
