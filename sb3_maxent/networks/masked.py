"""The encoder of a policy that obeys action masks."""

from typing import Any

import torch as th
from gymnasium import spaces

from sb3_maxent.masks import MASK_KEY
from sb3_maxent.networks.base_model import Model, WrappingExtractor
from sb3_maxent.observations import PLAIN_KEY, Windowed
from sb3_maxent.spaces import DiscreteCodec


class MaskedExtractor(WrappingExtractor):
    """
    An observation's features, followed by a 1 for each entry of the discrete code that its mask allows.

    So the networks know the mask, on which a state's value depends, and whatever has the features can obey it.

    :param inner: The encoder of the env's observations
    :param codec: The codec of the action's discrete part
    """

    def __init__(self, inner: Model, codec: DiscreteCodec) -> None:
        super().__init__(inner, codec.dim)
        self.codec = codec

    def forward(self, obs: Any) -> th.Tensor:
        if not isinstance(obs, dict) or MASK_KEY not in obs:
            raise ValueError("These networks need action masks. Call the model's or the policy's predict with action_masks.")
        plain = obs if isinstance(self.inner.observation_space, spaces.Dict) else obs[PLAIN_KEY]
        return th.cat([self.inner.features(plain), self.codec.encode_masks(obs[MASK_KEY].float())], dim=1)

    def allowed(self, features: th.Tensor) -> th.Tensor:
        return features[:, -self.codec.dim :] > 0


def freedom(obs: Any, codec: DiscreteCodec) -> th.Tensor:
    """
    The largest entropy that the masks of these observations leave on average, as a share of the largest without masks.

    An entropy target shrinks by this factor. A fixed one could be out of reach, and α would then grow without bound.
    """
    masks = (
        obs.observations[MASK_KEY][obs.burn_in :].flatten(0, 1)[obs.positions] if isinstance(obs, Windowed) else obs[MASK_KEY]
    )
    counts = th.stack([component.sum(1) for component in masks.float().split(codec.sizes, dim=1)])
    return counts.log().sum(0).mean() / codec.max_entropy
