"""The multilayer perceptron that every actor and critic is built from."""

from collections.abc import Sequence

import torch as th
from torch import nn
from torch.nn.functional import linear

from sb3_maxent.networks.fast import active_dtype, run_stacks


class MLP(nn.Sequential):
    """An ``nn.Sequential`` that can take several inputs per state, and that takes the fast path during training."""

    def forward(self, context: th.Tensor, particles: th.Tensor | None = None) -> th.Tensor:
        """
        :param context: (B, F)
        :param particles: Actions or noise (B, N, A). The network's input is each of them joined to its state's context.
        :return: (B, outputs), or (B, N, outputs) with particles
        """
        layers = self.fusible_layers()
        if layers:
            outputs = _run_fused([layers], context, particles).squeeze(0)
        else:
            outputs = self._run_layer_by_layer(context, particles)
        return outputs if particles is None else outputs.view(*particles.shape[:2], -1)

    def fusible_layers(self) -> list[nn.Module] | None:
        """The layers, if the fast path is active and they are linear layers and ReLUs in turn."""
        if active_dtype() is None:
            return None
        layers = list(self)
        is_fusible = all(_is_plain(layer, nn.ReLU if index % 2 else nn.Linear) for index, layer in enumerate(layers))
        return layers if is_fusible else None

    def _run_layer_by_layer(self, hidden: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
        last = len(self) - 1
        for index, layer in enumerate(self):
            if not _is_plain(layer, nn.Linear):
                hidden = layer(_join(hidden, particles))
            elif active_dtype() is not None:
                hidden = run_stacks([[layer]], hidden, particles, last_relu=False, has_head=index == last).squeeze(0)  # type: ignore[list-item]
            else:
                hidden = layer(hidden) if particles is None else _shared_linear(layer, hidden, particles)  # type: ignore[arg-type]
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
    members = [layers for network in networks if (layers := network.fusible_layers())]
    if len(members) < len(networks):
        return th.stack([network(context, particles) for network in networks])
    outputs = _run_fused(members, context, particles)
    return outputs if particles is None else outputs.view(len(networks), *particles.shape[:2], -1)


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


def _run_fused(members: list[list[nn.Module]], context: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
    has_head = len(members[0]) % 2 == 1
    return run_stacks([layers[::2] for layers in members], context, particles, last_relu=not has_head, has_head=has_head)  # type: ignore[misc]


def _join(context: th.Tensor, particles: th.Tensor | None) -> th.Tensor:
    if particles is None:
        return context
    return th.cat([context.unsqueeze(1).expand(-1, particles.shape[1], -1), particles], dim=-1).flatten(0, 1)


def _shared_linear(layer: nn.Linear, context: th.Tensor, particles: th.Tensor) -> th.Tensor:
    """``layer(_join(context, particles))``, multiplying each context once."""
    width = context.shape[1]
    per_state = linear(context, layer.weight[:, :width], layer.bias)
    return (per_state.unsqueeze(1) + linear(particles, layer.weight[:, width:])).flatten(0, 1)
