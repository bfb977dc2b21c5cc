"""A deterministic network that can act for a whole population of weight vectors at once."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, preprocess_obs
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.checks import check_count, named_arguments

OUTPUT_SCALE = 0.1


class CEMPolicy(BasePolicy):
    """
    An MLP on the flattened observation. Its output is clipped to a Box, or its largest entry chooses a discrete action.

    :param observation_space: Any space that SB3 can flatten, or a Dict of them
    :param action_space: Box or Discrete
    :param net_arch: Widths of the hidden layers, ``[10, 5]`` by default; ``[]`` gives a linear policy
    :param activation_fn: An activation without weights of its own
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.Tanh,
    ) -> None:
        net_arch = [10, 5] if net_arch is None else net_arch
        if not isinstance(net_arch, (list, tuple)):
            raise ValueError(f"net_arch must be a list of widths, such as [10, 5], not {net_arch!r}.")
        if list(activation_fn().parameters()):
            raise ValueError(f"activation_fn must have no weights of its own, but {activation_fn.__name__} has.")
        super().__init__(observation_space, action_space)
        self.net_arch = [check_count("A layer size in net_arch", width) for width in net_arch]
        self.activation_fn = activation_fn
        n_inputs, n_outputs = get_flattened_obs_dim(observation_space), spaces.flatdim(action_space)
        self.layers = nn.Sequential(*create_mlp(n_inputs, n_outputs, self.net_arch, activation_fn))
        for parameter in self.layers[-1].parameters():
            parameter.data *= OUTPUT_SCALE

    @property
    def weights(self) -> th.Tensor:
        """A copy of all W weights, as one vector."""
        return nn.utils.parameters_to_vector(self.parameters()).detach()

    def act(self, observation: PyTorchObs, weights: th.Tensor) -> th.Tensor:
        """The action for each of B observations, under its own row of ``weights`` (B, W)."""
        pieces = iter(weights.split([parameter.numel() for parameter in self.parameters()], dim=1))
        hidden = self._flatten(observation)
        for layer in self.layers:
            if isinstance(layer, nn.Linear):
                matrices, biases = next(pieces).unflatten(1, layer.weight.shape), next(pieces)  # (B, out, in), (B, out)
                hidden = (matrices @ hidden.unsqueeze(2)).squeeze(2) + biases
            else:
                hidden = layer(hidden)
        return self._to_action(hidden)

    def forward(self, observation: PyTorchObs) -> th.Tensor:
        return self._to_action(self.layers(self._flatten(observation)))

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self(observation)

    def _flatten(self, observation: PyTorchObs) -> th.Tensor:
        inputs = preprocess_obs(observation, self.observation_space)
        parts = [inputs[key] for key in sorted(inputs)] if isinstance(inputs, dict) else [inputs]
        return th.cat([part.reshape(len(part), -1) for part in parts], dim=1)

    def _to_action(self, output: th.Tensor) -> th.Tensor:
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return output.argmax(dim=1) + int(space.start)
        assert isinstance(space, spaces.Box)
        low, high = (output.new_tensor(np.array(bound)) for bound in (space.low, space.high))
        return output.reshape(-1, *space.shape).clamp(low, high)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in named_arguments(CEMPolicy.__init__)}
