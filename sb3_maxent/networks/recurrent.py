"""The encoder of a recurrent policy: an LSTM over the observations and actions of an episode."""

from typing import Any

import torch as th
from torch import nn

from sb3_maxent.checks import check_count
from sb3_maxent.networks.base_model import Model, WrappingExtractor
from sb3_maxent.observations import Windowed, map_parts

# An LSTM's hidden and cell state, twice (layers, B, size).
Memory = tuple[th.Tensor, th.Tensor]


class RecurrentExtractor(WrappingExtractor):
    """
    What the LSTM remembers, followed by the features of the present observation.

    The LSTM has no biases, and reads a constant 1 instead. So an input of zeros leaves its initial state exactly as it is,
    and a window can be padded in front of its episode's start.

    :param inner: The encoder of single observations
    :param hidden_size: Size of each of the LSTM's layers
    :param n_layers: Their number
    """

    def __init__(self, inner: Model, hidden_size: int, n_layers: int) -> None:
        hidden_size, n_layers = check_count("lstm_hidden_size", hidden_size), check_count("n_lstm_layers", n_layers)
        super().__init__(inner, hidden_size)
        #: The key under which it finds its features while acting
        self.role = "critic"
        self.lstm = nn.LSTM(inner.features_extractor.features_dim + inner.codec.dim + 2, hidden_size, n_layers, bias=False)
        weights = self.lstm.get_parameter("weight_ih_l0").detach()
        # PyTorch scales these by the LSTM's width, which makes a few inputs too faint.
        nn.init.normal_(weights, std=self.lstm.input_size**-0.5)
        # The forget gates start mostly open (Jozefowicz et al., 2015).
        weights[hidden_size : 2 * hidden_size, -1] = 1

    def forward(self, obs: Any) -> th.Tensor:
        """The features (B, F) of ``Windowed`` observations. While acting, ``step`` has found them already."""
        if isinstance(obs, Windowed):
            return self._read_windows(obs)
        if not isinstance(obs, dict) or f"{self.role}_features" not in obs:
            raise ValueError(
                f"The {self.role} needs its memory of the episode. Act with predict, and inspect with the state that the "
                "model's remember returns."
            )
        return obs[f"{self.role}_features"]

    def step(self, obs: Any, previous_actions: th.Tensor, memory: Memory) -> tuple[th.Tensor, Memory]:
        """B observations and the actions before them (1, B, A + 1) -> their features (B, F), and the new memory."""
        return self._unroll(obs, previous_actions, th.ones_like(previous_actions[..., :1]), memory)

    def allowed(self, features: th.Tensor) -> th.Tensor | None:
        return self.inner.allowed(features)

    def _read_windows(self, windows: Windowed) -> th.Tensor:
        def unroll(steps: slice, memory: Memory | None) -> tuple[th.Tensor, Memory]:
            obs = map_parts(lambda part: part[steps].flatten(0, 1), windows.observations)
            return self._unroll(obs, windows.previous_actions[steps], windows.is_real[steps], memory)

        with th.no_grad():
            memory = unroll(slice(windows.burn_in), None)[1] if windows.burn_in else None
        features, _ = unroll(slice(windows.burn_in, None), memory)
        return features.gather(0, windows.positions.unsqueeze(1).expand(-1, self.features_dim))

    def _unroll(self, obs: Any, actions: th.Tensor, is_real: th.Tensor, memory: Memory | None) -> tuple[th.Tensor, Memory]:
        """T·W observations, the actions before them (T, W, A + 1), and 0 at padding (T, W, 1) -> (T·W, F) and the memory."""
        present = self.inner.features(obs)
        inputs = th.cat([present.view(*actions.shape[:2], -1), actions, is_real], dim=2) * is_real
        remembered, memory = self.lstm(inputs, memory)
        return th.cat([remembered.flatten(0, 1), present], dim=1), memory  # type: ignore[return-value]


def as_previous(actions: th.Tensor) -> th.Tensor:
    """Coded actions (..., A) as the next step reads them, (..., A + 1). The last entry is 0 only at an episode's start."""
    return nn.functional.pad(actions, (0, 1), value=1.0)
