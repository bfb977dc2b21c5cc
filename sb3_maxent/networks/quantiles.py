"""Critics that give K quantiles of the return: TQC's for continuous actions, and IQN's for discrete ones."""

from abc import abstractmethod
from typing import Any

import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn.functional import linear

from sb3_maxent.checks import check_count
from sb3_maxent.functional.quantiles import cosines, even_fractions, quantile_huber_loss, truncate
from sb3_maxent.networks.base_model import is_plain
from sb3_maxent.networks.critics import Critic, DiscreteCritic, DuelingCritic, Target, look_up, of_actions, of_lowest
from sb3_maxent.networks.mlp import run_ensemble

# TQC drops 2 of each critic's 25 quantiles.
DROPPED_SHARE = 2 / 25
N_COSINES = 64


class QuantileCritic(Critic):
    """
    Q-functions whose value is the mean of their quantiles, trained by the quantile Huber loss.

    :param n_quantiles: Number of quantiles, K
    """

    #: The middles of K equal parts of [0, 1]
    midpoints: th.Tensor

    def __init__(self, *args: Any, n_quantiles: int, **kwargs: Any) -> None:
        self.n_quantiles = check_count("n_quantiles", n_quantiles, low=2)
        super().__init__(*args, **kwargs)
        self.register_buffer("midpoints", even_fractions(th.full((self.n_quantiles,), 0.5)), persistent=False)

    @abstractmethod
    def _split(self, outputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Outputs (E, B, N, O) -> their quantiles (E, B, N, K), and the fractions of those, (K,)."""

    @abstractmethod
    def _pessimistic_quantiles(self, outputs: th.Tensor) -> th.Tensor:
        """The M equally likely returns whose mean is the ``pessimistic_value``, (E, B, N, O) -> (B, N, M)."""

    def mean(self, outputs: th.Tensor) -> th.Tensor:
        return self._split(outputs)[0].mean(-1)

    def losses(self, outputs: th.Tensor, target: Target) -> th.Tensor:
        quantiles, fractions = self._split(outputs)
        return quantile_huber_loss(quantiles.squeeze(2), fractions, *self.target_returns(target))

    def target_returns(self, target: Target) -> tuple[th.Tensor, th.Tensor]:
        """The possible returns of each transition and their probabilities, (B, N·M): a mixture over the next actions."""
        if target.next_outputs is None:
            return target.as_certain()
        returns = self._pessimistic_quantiles(target.next_outputs)
        if target.next_actions is None:
            returns, probs = returns.flatten(1), th.full_like(returns, 1 / returns[0].numel()).flatten(1)
        else:
            returns, probs = target.next_actions.mixture(returns, th.full_like(returns, 1 / returns.shape[2]))
        return target.moved(returns, probs), probs


class TruncatedQuantileCritic(QuantileCritic):
    """
    TQC (Kuznetsov et al., 2020). In place of the lowest Q-function stands the mean of all their quantiles but the highest.

    :param top_quantiles_to_drop_per_net: How many those are for each Q-function; by default 2 in 25, and at least 1
    """

    def __init__(self, *args: Any, top_quantiles_to_drop_per_net: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        n_dropped = top_quantiles_to_drop_per_net
        n_dropped = max(round(DROPPED_SHARE * self.n_quantiles), 1) if n_dropped is None else n_dropped
        self.n_dropped = check_count("top_quantiles_to_drop_per_net", n_dropped, low=0, high=self.n_quantiles - 1)

    def _sizes(self, features_dim: int) -> tuple[int, int]:
        return features_dim + self.codec.dim, self.n_quantiles

    def _split(self, outputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return outputs, self.midpoints

    def _pessimistic_quantiles(self, outputs: th.Tensor) -> th.Tensor:
        return truncate(outputs, self.n_dropped)

    def pessimistic_value(self, outputs: th.Tensor) -> th.Tensor:
        return self._pessimistic_quantiles(outputs).mean(-1)

    def lowest_of(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """The same Q as in the targets, so that V is the soft maximum of the Q by which a resampled policy chooses."""
        return self.pessimistic_value(self.outputs(features, actions))


class QuantileHead(nn.Module):
    """
    W (ψ(s) ⊙ φ(τ)) + b, from the last hidden layer ψ and the embedding φ of a fraction.

    :param width: Size of ψ and φ
    :param n_outputs: Number of outputs for each fraction, H
    """

    def __init__(self, width: int, n_outputs: int) -> None:
        super().__init__()
        self.embedding, self.output = nn.Linear(N_COSINES, width), nn.Linear(width, n_outputs)
        # φ starts at 1. Random weights would make the quantiles jump about with τ.
        nn.init.zeros_(self.embedding.weight)
        nn.init.ones_(self.embedding.bias)

    def embed(self, fractions: th.Tensor) -> th.Tensor:
        """φ, (K,) -> (K, width)."""
        return self.embedding(cosines(fractions, N_COSINES)).relu()

    def forward(self, hidden: th.Tensor, embeddings: th.Tensor) -> th.Tensor:
        """ψ (B, width) and φ (K, width) -> (K, B, H)."""
        if not is_plain(self.output, nn.Linear):
            return self.output(hidden * embeddings.unsqueeze(1))
        # All states share the fractions, so φ can go into the weights, and nothing has the size K · B · width.
        weights = embeddings.unsqueeze(1) * self.output.weight
        return (linear(hidden, weights.flatten(0, 1)).unflatten(1, weights.shape[:2]) + self.output.bias).transpose(0, 1)


class ImplicitQuantileCritic(QuantileCritic, DiscreteCritic):
    """
    IQN (Dabney et al., 2018): the networks give each action's quantile at any fraction. Actions must be one-hot vectors.

    ``outputs``, on which it trains, are K quantiles at drawn fractions, followed by those fractions. ``values`` and ``table``
    draw nothing: they are the mean over the midpoints.
    """

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, net_arch: list[int], *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(observation_space, action_space, net_arch, *args, **kwargs)
        if not net_arch:
            raise ValueError("With discrete actions, n_quantiles needs a hidden layer in the critics. Add one to net_arch.")
        self.heads: Any = nn.ModuleList(QuantileHead(net_arch[-1], self._n_heads) for _ in self.q_networks)

    def _sizes(self, features_dim: int) -> tuple[int, None]:
        return features_dim, None

    def _split(self, outputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        quantiles, fractions = outputs.chunk(2, dim=-1)
        return quantiles, fractions[0, 0, 0].detach()

    def _pessimistic_quantiles(self, outputs: th.Tensor) -> th.Tensor:
        return of_lowest(self._split(outputs)[0], self.mean(outputs))

    def quantiles(self, features: th.Tensor, fractions: th.Tensor) -> th.Tensor:
        """Features (B, F) and fractions (K,) -> (E, B, A, K)."""
        return self._run(features, [head.embed(fractions) for head in self.heads]).movedim(1, -1)

    def table(self, features: th.Tensor) -> th.Tensor:
        # The quantiles are linear in φ, so their mean takes one pass and not K.
        return self._run(features, [head.embed(self.midpoints).mean(0, keepdim=True) for head in self.heads]).squeeze(1)

    def _run(self, features: th.Tensor, embeddings: list[th.Tensor]) -> th.Tensor:
        """Features (B, F) and each Q-function's φ (K, width) -> (E, K, B, A)."""
        inputs = zip(self.heads, run_ensemble(self.q_networks, features).unbind(), embeddings, strict=True)
        return self._from_heads(th.stack([head(hidden, embedded) for head, hidden, embedded in inputs]), features)

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return look_up(self.table(features), actions).squeeze(-1)

    def _outputs_of_first(self, n_states: int | None, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        # One draw from each K-th of [0, 1] has far less noise than K independent ones.
        fractions = even_fractions(th.rand(self.n_quantiles, device=features.device))
        quantiles = of_actions(self.quantiles(features, fractions)[:, :n_states], actions)
        return th.cat([quantiles, fractions.expand_as(quantiles)], dim=-1)


class ImplicitDuelingCritic(ImplicitQuantileCritic, DuelingCritic):
    """Each quantile is V + A - mean A."""
