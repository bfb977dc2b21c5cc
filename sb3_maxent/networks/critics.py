"""Ensembles of soft Q-functions."""

from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_maxent.checks import check_count, check_flag, check_number
from sb3_maxent.functional.values import project
from sb3_maxent.networks.base_model import Model
from sb3_maxent.networks.mlp import batch_statistics, make_mlp, project_layers, run_ensemble, start_orthogonal
from sb3_maxent.saving.migrations import migrate
from sb3_maxent.spaces import DiscreteCodec, is_reversed_identity

# A categorical critic's atoms span this far to either side of zero.
VALUE_BOUND = 5.0


class NextActions(NamedTuple):
    """
    How the return from s' depends on which of N actions is taken there.

    :param probs: π(a' | s'), (B, N)
    :param bonuses: What is added to each one's return, -α log π(a' | s'), (B, N)
    """

    probs: th.Tensor
    bonuses: th.Tensor

    def mixture(self, returns: th.Tensor, probs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Each action's M possible returns and their probabilities, (B, N, M) -> those of the state, (B, N·M)."""
        return (self.bonuses.unsqueeze(2) + returns).flatten(1), (self.probs.unsqueeze(2) * probs).flatten(1)


class Target(NamedTuple):
    """
    What a critic regresses on.

    :param values: r + γ V(s'), (B,)
    :param discounts: The factor on V(s'), (B,)
    :param next_outputs: The target critics' outputs at the next actions, (E, B, N, O), if V came from them
    :param next_actions: Their probabilities and bonuses, if they were enumerated and not drawn
    """

    values: th.Tensor
    discounts: th.Tensor
    next_outputs: th.Tensor | None = None
    next_actions: NextActions | None = None

    def moved(self, returns: th.Tensor, probs: th.Tensor) -> th.Tensor:
        """The possible returns from s', (B, M), discounted, and shifted so that their mean is ``values``."""
        deviations = returns - (probs * returns).sum(1, keepdim=True)
        return th.addcmul(self.values.unsqueeze(1), self.discounts.unsqueeze(1), deviations)

    def as_certain(self) -> tuple[th.Tensor, th.Tensor]:
        """``values`` as the only possible returns, and their probabilities, (B, 1)."""
        return self.values.unsqueeze(1), th.ones_like(self.values).unsqueeze(1)


class Critic(Model):
    """
    Q-functions of continuous actions. The arguments from ``n_critics`` on are given in ``policy_kwargs``.

    :param observation_space: Observation space
    :param action_space: Action space
    :param net_arch: Sizes of each Q-function's hidden layers
    :param features_extractor: Encoder of observations, shared by the Q-functions
    :param activation_fn: Activation of the hidden layers
    :param normalize_images: Whether images are divided by 255
    :param n_critics: Number of Q-functions
    :param dropout_rate: Dropout in the hidden layers, as in DroQ
    :param layer_norm: Whether the hidden layers use layer normalization, as in DroQ
    :param batch_norm: Whether the input and the hidden layers use batch normalization, as in XQC
    :param weight_projection: Whether each unit's weights are kept at length 1, as in XQC
    :param residual: Whether each entry of ``net_arch`` is a residual block, as in FlashSAC
    :param action_gain: Factor on the actions, so that a few of them are not lost among many observations
    """

    #: Only where it is not 1
    action_gain: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: list[int],
        features_extractor: BaseFeaturesExtractor,
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
        n_critics: int = 2,
        dropout_rate: float = 0.0,
        layer_norm: bool = False,
        batch_norm: bool = False,
        weight_projection: bool = False,
        residual: bool = False,
        action_gain: float = 1.0,
    ) -> None:
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.n_critics = check_count("n_critics", n_critics)
        check_number("dropout_rate", dropout_rate, 0, 1, "[)")
        options = (activation_fn, dropout_rate, check_flag("layer_norm", layer_norm), check_flag("batch_norm", batch_norm))
        input_dim, output_dim = self._sizes(features_extractor.features_dim)
        self.q_networks = [make_mlp(input_dim, output_dim, net_arch, *options, residual) for _ in range(self.n_critics)]
        for index, network in enumerate(self.q_networks):
            self.add_module(f"qf{index}", network)

        if check_number("action_gain", action_gain, 0, ends="()") != 1:
            if self.codec.discrete is not None:
                raise ValueError("action_gain needs actions that are all continuous. Leave it out.")
            # A buffer, since the weights mean nothing without it. Other critics keep the keys of SB3's.
            self.register_buffer("action_gain", th.tensor(float(action_gain)))
        self._has_batch_norm = batch_norm
        self._is_projected = check_flag("weight_projection", weight_projection)
        if weight_projection:
            start_orthogonal(self.q_networks)
        self.project_weights()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate("critic", state))

    def _sizes(self, features_dim: int) -> tuple[int, int | None]:
        """Each network's number of inputs, and of outputs unless it ends with its last hidden layer."""
        return features_dim + self.codec.dim, 1

    def outputs(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Features (B, F) and coded actions (B, N, A) -> the O numbers that describe each value, (E, B, N, O)."""
        inputs = actions * self.action_gain if hasattr(self, "action_gain") else actions
        return run_ensemble(self.q_networks, features, inputs)

    def mean(self, outputs: th.Tensor) -> th.Tensor:
        """The value that outputs describe, (..., O) -> (...)."""
        return outputs.squeeze(-1)

    def pessimistic_value(self, outputs: th.Tensor) -> th.Tensor:
        """The one value for which the outputs of several Q-functions count in a target, (E, B, N, O) -> (B, N)."""
        return self.mean(outputs).amin(0)

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Features (B, F) and coded actions (B, N, A) -> (E, B, N)."""
        return self.mean(self.outputs(features, actions))

    def lowest(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """The lowest of the Q-functions, for B observations and coded actions (B, N, A) -> (B, N)."""
        return self.lowest_of(self.features(obs), actions)

    def lowest_of(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """The same for observations that are already encoded, (B, F)."""
        return self.values(features, actions).amin(0)

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        """As in SB3: observations and actions as replay holds them give one (B, 1) tensor per Q-function."""
        return self.values(self.features(obs), self.codec.encode(actions).unsqueeze(1)).unbind()

    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """As in SB3: the first Q-function's values, (B, 1), with no gradient for the encoder."""
        with th.no_grad():
            features = self.features(obs)
        return self.values(features, self.codec.encode(actions).unsqueeze(1))[0]

    def td_outputs(self, obs: PyTorchObs, actions: th.Tensor, other_obs: PyTorchObs, other_actions: th.Tensor) -> th.Tensor:
        """
        The outputs at one end of B transitions. Batch norm takes its statistics over both ends together, as in CrossQ:
        replayed and freshly drawn actions differ, and Q(s, a) and Q(s', a') must be normalized alike.
        """
        features = self.features(obs)
        if not self._has_batch_norm:
            return self.outputs(features, actions)
        with batch_statistics(self.q_networks):
            return self._joint_outputs(th.cat([features, self.features(other_obs)]), actions, other_actions)

    def _joint_outputs(self, features: th.Tensor, actions: th.Tensor, other_actions: th.Tensor) -> th.Tensor:
        """The outputs for the first half of the features (2 B, F), from one pass over both."""
        outputs = self.outputs(features, th.cat(th.broadcast_tensors(actions, other_actions)))
        return outputs[:, : len(actions), : actions.shape[1]]

    def losses(self, outputs: th.Tensor, target: Target) -> th.Tensor:
        """Each Q-function's loss on each transition, (E, B, 1, O) -> (E, B)."""
        return 0.5 * (outputs.flatten(1) - target.values).square()

    def project_weights(self) -> None:
        """With ``weight_projection``, rescale each unit's weights to length 1, to hold its effective learning rate."""
        if self._is_projected:
            project_layers(self.q_networks)


class CategoricalCritic(Critic):
    """
    Q-functions that give a distribution over returns, trained by cross-entropy, whose gradients are bounded.

    :param n_atoms: Number of values, evenly spaced on [-5, 5], that a return can take
    """

    atoms: th.Tensor

    def __init__(self, *args: Any, n_atoms: int, **kwargs: Any) -> None:
        self.n_atoms = check_count("n_atoms", n_atoms, low=2)
        super().__init__(*args, **kwargs)
        self.register_buffer("atoms", th.linspace(-VALUE_BOUND, VALUE_BOUND, self.n_atoms), persistent=False)

    def _sizes(self, features_dim: int) -> tuple[int, int]:
        return features_dim + self.codec.dim, self.n_atoms

    def mean(self, outputs: th.Tensor) -> th.Tensor:
        return outputs.softmax(-1) @ self.atoms

    def losses(self, outputs: th.Tensor, target: Target) -> th.Tensor:
        return -(self.target_probs(target) * outputs.squeeze(2).log_softmax(-1)).sum(-1)

    def target_probs(self, target: Target) -> th.Tensor:
        """The most pessimistic target critic's distribution, discounted, and shifted to the target's mean, (B, Z)."""
        if target.next_outputs is None:
            return project(*target.as_certain(), self.atoms)
        returns, probs = self._next_returns(target.next_outputs, target.next_actions)
        return project(target.moved(returns, probs), probs, self.atoms)

    def _next_returns(self, outputs: th.Tensor, actions: NextActions | None) -> tuple[th.Tensor, th.Tensor]:
        """The M possible returns from each next state and their probabilities, (B, M): a mixture over the next actions."""
        probs = outputs.softmax(-1)
        probs = of_lowest(probs, probs @ self.atoms)  # (B, N, Z)
        return (self.atoms, probs.mean(1)) if actions is None else actions.mixture(self.atoms, probs)


def of_lowest(outputs: th.Tensor, values: th.Tensor) -> th.Tensor:
    """Of outputs (E, B, N, O), those of the Q-function whose value (E, B, N) is the lowest, (B, N, O)."""
    return outputs.take_along_dim(values.min(0).indices[None, ..., None], dim=0).squeeze(0)


class DiscreteCritic(Critic):
    """
    Q-functions of discrete actions, with one output for each entry of the action's code.

    Q is linear in the code, so probabilities in place of a one-hot vector give the exact expectation.
    """

    codec: DiscreteCodec

    def _sizes(self, features_dim: int) -> tuple[int, int | None]:
        return features_dim, self._n_heads

    @property
    def _n_heads(self) -> int:
        return self.codec.dim

    def _from_heads(self, heads: th.Tensor, features: th.Tensor) -> th.Tensor:
        """The networks' outputs (..., B, n_heads) -> one number for each entry of the code, (..., B, A)."""
        return heads

    def table(self, features: th.Tensor) -> th.Tensor:
        """Features (B, F) -> the value of every entry of the code, (E, B, A)."""
        return self._from_heads(run_ensemble(self.q_networks, features), features)

    def outputs(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self._outputs_of_first(None, features, actions)

    def _joint_outputs(self, features: th.Tensor, actions: th.Tensor, other_actions: th.Tensor) -> th.Tensor:
        return self._outputs_of_first(len(actions), features, actions)

    def _outputs_of_first(self, n_states: int | None, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """The outputs for this many of the states, or for all. The others only count for batch norm."""
        return look_up(self.table(features)[:, :n_states], actions)


def pessimistic(table: th.Tensor, codec: DiscreteCodec) -> th.Tensor:
    """The lowest of E tables (E, B, A) -> (B, A). With several groups it is their mean, which splits by component."""
    return table.amin(0) if codec.is_joint else table.mean(0)


def look_up(table: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """The values (E, B, A) of all entries of the code, and coded actions (B, N, A) -> (E, B, N, 1)."""
    if is_reversed_identity(actions):
        return table.flip(-1).unsqueeze(-1)
    if actions.stride(0) == 0:
        # All states share their actions, as enumerated ones do: one product, and no (B, N, A) copy.
        return (table @ actions[0].T).unsqueeze(-1)
    return (table.unsqueeze(2) * actions).sum(-1, keepdim=True)


def of_actions(outputs: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """The outputs (E, B, A, O) of all actions, and one-hot actions (B, N, A) -> (E, B, N, O)."""
    return outputs.flip(2) if is_reversed_identity(actions) else actions @ outputs


class DuelingCritic(DiscreteCritic):
    """Q = V + A - mean A (Wang et al., 2016), so that every update informs all of a state's actions."""

    @property
    def _n_heads(self) -> int:
        return 1 + self.codec.dim

    def _from_heads(self, heads: th.Tensor, features: th.Tensor) -> th.Tensor:
        value, *advantages = heads.split([1, *self.codec.groups], dim=-1)
        allowed = self.allowed(features)
        masks = [None] * len(advantages) if allowed is None else allowed.split(self.codec.groups, dim=-1)
        return value / len(advantages) + th.cat(list(map(_centered, advantages, masks)), dim=-1)


def _centered(advantages: th.Tensor, allowed: th.Tensor | None) -> th.Tensor:
    """Less the mean of the allowed ones. Those of forbidden actions are never trained."""
    if allowed is None:
        return advantages - advantages.mean(-1, keepdim=True)
    return advantages - (advantages * allowed).sum(-1, keepdim=True) / allowed.sum(-1, keepdim=True)
