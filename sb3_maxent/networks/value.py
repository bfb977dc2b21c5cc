"""Value networks beside the critics: the first SAC's V(s), and the ensemble whose spread says how uncertain a value is."""

from collections.abc import Callable

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.networks.base_model import Model
from sb3_maxent.networks.critics import Critic
from sb3_maxent.networks.mlp import make_mlp
from sb3_maxent.networks.targets import TargetUpdater

Observations = dict[str, th.Tensor]


class ValueNet(Model):
    """V(s). The arguments are those of :class:`~sb3_maxent.networks.critics.Critic`."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: list[int],
        features_extractor: BaseFeaturesExtractor,
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
    ) -> None:
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.network = make_mlp(features_extractor.features_dim, 1, net_arch, activation_fn)

    def value(self, features: th.Tensor) -> th.Tensor:
        """(B, F) -> (B,)."""
        return self.network(features).squeeze(-1)

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.value(self.features(obs))


class ValueEnsemble(nn.Module):
    """
    K Q-functions, each with its own initial weights, encoder and target copy.

    One optimizer serves all. Adam treats every weight apart, so a step on the sum of the K losses equals K separate steps.

    :param make_member: Builds a critic with one Q-function
    :param n_members: K
    """

    optimizer: th.optim.Optimizer

    def __init__(self, make_member: Callable[[], Critic], n_members: int) -> None:
        super().__init__()
        pairs = [(make_member(), make_member()) for _ in range(n_members)]
        self.targets, self.members = (nn.ModuleList(networks) for networks in zip(*pairs, strict=True))
        self._target_updaters = [TargetUpdater(target, member) for target, member in pairs]
        for updater in self._target_updaters:
            updater.copy()
        self.eval()

    def forward(self, obs: Observations, actions: th.Tensor) -> th.Tensor:
        """Every member's values of the same B observations and coded actions (B, 1, A) -> (K, B)."""
        return th.stack([_values(member, obs, actions) for member in self.members])

    def own_values(self, obs: Observations, actions: th.Tensor, of_targets: bool = False) -> th.Tensor:
        """Cut K·B observations and actions into K minibatches, and give each to its own member or target -> (K·B,)."""
        size = len(actions) // len(self.members)
        values = []
        for index, network in enumerate(self.targets if of_targets else self.members):
            rows = slice(index * size, (index + 1) * size)
            values.append(_values(network, {key: part[rows] for key, part in obs.items()}, actions[rows]))
        return th.cat(values)

    def move_targets(self, tau: float | th.Tensor) -> None:
        """target ← (1 - tau) target + tau member."""
        for updater in self._target_updaters:
            updater.step(tau)


def _values(network: nn.Module, obs: Observations, actions: th.Tensor) -> th.Tensor:
    assert isinstance(network, Critic)
    return network.values(network.features(obs), actions).flatten()
