"""``weight_projection``: weights of a fixed length, whose effective learning rate then stays steady (Lee et al., 2025)."""

from collections.abc import Iterable, Iterator

import torch as th
from torch import nn

from sb3_maxent.networks.mlp import ResidualBlock

NORMS = (nn.BatchNorm1d, nn.LayerNorm, nn.RMSNorm)


def start_orthogonal(layers: Iterable[nn.Module]) -> None:
    for layer in _all_in(layers):
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight)


@th.no_grad()
def project_layers(layers: Iterable[nn.Module]) -> None:
    """Rescale each unit's weights to length 1. In a residual network, as in FlashSAC, hold the norms' gains as well."""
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
