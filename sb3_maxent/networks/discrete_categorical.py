"""Critics that give a distribution over returns for each discrete action."""

import torch as th

from sb3_maxent.networks.critics import CategoricalCritic, DiscreteCritic, DuelingCritic, of_actions
from sb3_maxent.networks.mlp import run_ensemble


class CategoricalDiscreteCritic(CategoricalCritic, DiscreteCritic):
    """One network gives the logits of every action's atoms. Its actions must be one-hot vectors."""

    def _sizes(self, features_dim: int) -> tuple[int, int]:
        return features_dim, self._n_heads * self.n_atoms

    def logits(self, features: th.Tensor) -> th.Tensor:
        """(B, F) -> (E, B, A, Z)."""
        heads = run_ensemble(self.q_networks, features).unflatten(-1, (-1, self.n_atoms))
        return self._from_heads(heads.movedim(-1, 0), features).movedim(0, -1)

    def table(self, features: th.Tensor) -> th.Tensor:
        return self.mean(self.logits(features))

    def _outputs_of_first(self, n_states: int | None, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return of_actions(self.logits(features)[:, :n_states], actions)


class CategoricalDuelingCritic(CategoricalDiscreteCritic, DuelingCritic):
    """Each atom's logit is V + A - mean A, as in Rainbow (Hessel et al., 2018)."""
